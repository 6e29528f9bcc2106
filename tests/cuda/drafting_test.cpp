// The engine with drafters: trees in replayed steps, draft models run op by op between them, and
// chained steps.

#include <numeric>

#include "backend/harness.h"
#include "cuda/chained_drafts.h"
#include "engine/drafting_engine.h"
#include "engine/tree_logits.h"

namespace tacit::test {
namespace {

// Two streams, whose replies cross a page and the indexer's top-k. The second needs the host.
std::vector<GenerationRequest> two_requests() {
  std::vector<GenerationRequest> requests(2, {.prompt = std::vector<TokenId>(12), .max_tokens = 9});
  for (TokenId i = 0; i < 2; ++i) {
    std::iota(requests[i].prompt.begin(), requests[i].prompt.end(), 100 * i);
    requests[i].sampling = {.temperature = 0.3F, .seed = i};
  }
  requests[1].top_logprobs = 2;
  return requests;
}

Checkpoint open_glm5() {
  return Checkpoint::open(data_path("models/glm5-tiny/split"));
}

TEST_P(OpTest, EachNodeOfARandomTreeHasTheLogitsOfItsPath) {
  expect_logits_of_paths(open_glm5(), create_tested_backend(deterministic()), 14, 10);
}

TEST_P(OpTest, DraftsChangeNoBitOfADeterministicReply) {
  if (options().precision == Precision::kFloat32) GTEST_SKIP() << "too slow in the emulator";
  const Checkpoint checkpoint = open_glm5();
  const auto start = [&](DraftsBy by) {
    return start_drafting(checkpoint, create_tested_backend(deterministic()),
                          {.by = by, .nodes = 5, .pages = 8});
  };
  const Replies plain = replies(*start(DraftsBy::kNothing), two_requests());
  EXPECT_EQ(replies(*start(DraftsBy::kMtp), two_requests()), plain);
  const auto engine = start(DraftsBy::kItself);
  EXPECT_EQ(replies(*engine, two_requests()), plain);
  EXPECT_GT(engine->metrics().speculation.accepted_tokens, 4);
}

TEST_P(OpTest, ChainedStepsChangeNoTokenAndAcceptWhatTheHostWould) {
  if (options().precision == Precision::kFloat32) GTEST_SKIP() << "too slow in the emulator";
  expect_chains_change_nothing([&] { return create_tested_backend(deterministic()); });
}

// Steps are chained only once the request that needs the host has ended.
TEST_P(OpTest, ChainedStepsTakeOverFromTheHost) {
  if (options().precision == Precision::kFloat32) GTEST_SKIP() << "too slow in the emulator";
  const Checkpoint checkpoint = open_glm5();
  std::vector<GenerationRequest> requests = two_requests();
  requests[1].max_tokens = 3;
  const auto start = [&](DraftsBy by) {
    return start_drafting(checkpoint, create_tested_backend(deterministic()),
                          {.by = by, .nodes = 2, .pages = 8, .chained = true});
  };
  const auto engine = start(DraftsBy::kMtp);
  EXPECT_EQ(replies(*engine, requests), replies(*start(DraftsBy::kNothing), requests));
  EXPECT_GT(engine->metrics().overlapped_steps, 0);
}

// The second step's guesses see the entries that the first has left in the layer's KV cache.
TEST_P(OpTest, AChainHasTheDraftsThatTheMtpLayerGuessesOpByOp) {
  if (options().precision == Precision::kFloat32) GTEST_SKIP() << "too slow in the emulator";
  constexpr int32_t kDrafts = 3;
  constexpr std::array kPages = {2, 0};
  const Checkpoint checkpoint = open_glm5();
  ModelRunner runner(checkpoint, create_tested_backend(deterministic()), {16, 4});
  const auto layer = make_mtp_layer(checkpoint, runner, {kDrafts});
  runner.load(3);
  std::vector<TokenId> tokens(15);
  std::iota(tokens.begin(), tokens.end(), 40);
  const auto step_of = [&](std::span<const TokenId> added, int64_t position) {
    Step step{.output_rows = {static_cast<int32_t>(added.size() - 1)}};
    step.add_sequence(kPages, added, static_cast<int32_t>(position));
    return step;
  };
  const auto prefill = [&] {
    const Step step = step_of(std::span(tokens).first(tokens.size() - 1), 0);
    runner.start(step);
    layer->follow(step, std::span(tokens).subspan(1));
    return static_cast<int32_t>(step.rows() - 1);
  };

  const Chains chains{kDrafts, {{.source = prefill(), .end = 2 * kPageSlots}}};
  for (const TokenId root : {tokens.back(), drawn_token(0)}) {
    runner.start_chains(step_of({&root, 1}, std::ssize(tokens) - 1), chains);
  }
  DraftChains& on_card = *runner.backend().draft_chains();
  const ChainResults first = on_card.finish();
  ASSERT_NE(first.sampled[0], first.verified[1]);
  tokens.push_back(first.sampled[0]);
  const std::span verified = on_card.finish().verified;

  std::vector<TokenId> expected{tokens.back()};
  const int64_t source = prefill();
  for (int64_t pass = 0; pass < kDrafts; ++pass) {
    const Step step = step_of({&expected.back(), 1}, source + pass);
    const Rows out = layer->guess(step, std::array{pass == 0 ? source : pass - 1}, pass > 0);
    const std::span logits = runner.backend().read_array(out.data, out.width);
    expected.push_back(static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin()));
  }
  EXPECT_EQ(std::vector(verified.begin(), verified.end()), expected);
}

TEST_P(OpTest, DraftsChangeNoBitOfARecurrentModelsReply) {
  if (options().precision == Precision::kFloat32) GTEST_SKIP() << "too slow in the emulator";
  const Checkpoint checkpoint = Checkpoint::open(data_path("models/glm53-flash/hf"));
  const auto start = [&](DraftsBy by) {
    return start_drafting(checkpoint, create_tested_backend(deterministic()),
                          {.by = by, .nodes = 5, .pages = 8, .chained = true});
  };
  EXPECT_EQ(replies(*start(DraftsBy::kMtp), two_requests()),
            replies(*start(DraftsBy::kNothing), two_requests()));
}

TEST_P(OpTest, TheMtpLayerGuessesAsItDoesOnTheReference) {
  if (options().precision != Precision::kFloat32) GTEST_SKIP() << "rounding flips top-k choices";
  const Checkpoint checkpoint = open_glm5();
  const auto guesses_on = [&](const BackendOptions& chosen) {
    Witness::Guesses guesses;
    const auto wrap = [&](std::unique_ptr<Drafter> drafter) {
      return std::make_unique<Witness>(std::move(drafter), guesses);
    };
    GenerationRequest request = two_requests().front();
    request.sampling.temperature = 0;
    replies(*start_drafting(checkpoint, create_tested_backend(chosen),
                            {.by = DraftsBy::kMtp, .nodes = 4, .pages = 8, .wrap = wrap}),
            {request});
    return guesses;
  };
  const Witness::Guesses expected = guesses_on(kReference);
  const Witness::Guesses got = guesses_on(options());
  ASSERT_GT(expected.size(), 4);
  for (const auto& [length, guess] : expected) {
    EXPECT_EQ(got.at(length).first, guess.first);
    EXPECT_NEAR(got.at(length).second, guess.second, 1e-3);
  }
}

}  // namespace
}  // namespace tacit::test
