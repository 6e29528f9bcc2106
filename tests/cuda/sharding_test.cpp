// Models on several emulated cards.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "backend/draft_chains.h"
#include "backend/harness.h"
#include "checkpoint/checkpoint.h"
#include "cuda/chained_drafts.h"
#include "cuda/emulated_nccl.h"
#include "cuda/emulator/emulator.h"
#include "cuda/random_model.h"
#include "models/goldens.h"
#include "models/rank_runs.h"
#include "support/files.h"

namespace tacit::test {
namespace {

constexpr const char* kGlm5 = "models/glm5-tiny/split";

const BackendOptions kFloat32{.precision = Precision::kFloat32};

// A race would be won by a different kind from run to run.
std::unique_ptr<Backend> card_for(const Parallelism& parallelism, BackendOptions options = {}) {
  const AllReduceKind kind = options.parallelism.all_reduce;
  options.threads = 1;
  options.isa = "sm_120";
  options.parallelism = parallelism;
  options.parallelism.all_reduce = kind == AllReduceKind::kAuto ? AllReduceKind::kNccl : kind;
  return create_tested_backend(options);
}

// One case, by default longer than the indexer's top-k, in replayed steps of which the last is
// padded.
void expect_golden(const char* model, int ranks, Experts experts, const BackendOptions& options,
                   size_t which = 2, int32_t chunk = 15) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(model));
  const Case golden = read_cases(data_path(model))[which];
  on_emulated_cards(ranks, experts, [&](const Parallelism& parallelism) {
    const auto logits =
        run_in_chunks(checkpoint, card_for(parallelism, options), {golden.tokens}, chunk);
    const std::vector<double> errors = sorted_errors({golden}, logits);
    if (options.precision == Precision::kFloat32) {
      EXPECT_LT(errors.back(), 1e-3) << model << " on " << ranks;
    } else {
      EXPECT_LT(errors[errors.size() / 2], 0.3) << model << " on " << ranks;
    }
  });
}

TEST(Cards, GiveTheGoldensWithExpertsSplitOrWhole) {
  expect_golden(kGlm5, 4, Experts::kSplit, kFloat32);
  expect_golden(kGlm5, 4, Experts::kWhole, kFloat32);
  expect_golden(kGlm5, 2, Experts::kWhole, {.cache_type = CacheType::kFp8});
  expect_golden("models/llama-tiny/hf", 4, Experts::kSplit, kFloat32);
}

TEST(Cards, GiveTheGoldensOfRecurrentModels) {
  expect_golden("models/qwen35moe/hf", 2, Experts::kWhole, kFloat32);
  expect_golden("models/glm53-flash/hf", 2, Experts::kWhole, kFloat32);
  expect_golden("models/glm53-flash/hf", 2, Experts::kWhole, {.cache_type = CacheType::kFp8});
}

TEST(Cards, GiveTheGoldensOfSparseModels) {
  for (const char* model : {"models/minimax3/hf", "models/deepseek4/hf", "models/qwen38next/hf"}) {
    expect_golden(model, 2, Experts::kWhole, kFloat32);
  }
}

class AllReduces : public ::testing::TestWithParam<AllReduceKind> {};

// One card has no all-reduce, and golden_test.cpp covers it.
TEST_P(AllReduces, GiveTheGoldensOnTwoFourAndEightCards) {
  for (const int ranks : {2, 4, 8}) {
    expect_golden(kGlm5, ranks, ranks == 4 ? Experts::kSplit : Experts::kWhole,
                  {.parallelism = {.all_reduce = GetParam()}}, 0, 5);
  }
}

INSTANTIATE_TEST_SUITE_P(Cards, AllReduces,
                         ::testing::Values(AllReduceKind::kNccl, AllReduceKind::kOneShot,
                                           AllReduceKind::kTwoShot, AllReduceKind::kBySocket));

TEST(Cards, GiveTheGoldensWithExpertsOnTheCpu) {
  BackendOptions hybrid = kFloat32;
  hybrid.residency.experts = {{.on_card = 2}, {.on_card = 0}};
  expect_golden(kGlm5, 2, Experts::kSplit, hybrid);
  expect_golden(kGlm5, 2, Experts::kWhole, hybrid);
}

TEST(Cards, MatchTheCpuOnQuantisedWeightsThatDivideUnevenly) {
  ModelConfig config = small_glm5_config();
  config.experts->width = 512;
  const RandomModel model(config);
  const std::vector<float> expected = Traffic(model, create_backend(kFloat32), 3).run(1);
  on_emulated_cards(3, Experts::kSplit, [&](const Parallelism& parallelism) {
    const std::vector<float> exact = Traffic(model, card_for(parallelism, kFloat32), 3).run(1);
    EXPECT_LT(relative_errors(exact, expected).typical, 20 * kFloatError);
    const std::vector<float> rounded = Traffic(model, card_for(parallelism), 3).run(1);
    EXPECT_LT(relative_errors(rounded, expected).typical, 4 * kBf16WeightError);
  });
}

TEST(Cards, TheMtpLayerGuessesAsItDoesOnOneCpu) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kGlm5));
  const std::vector<float> alone =
      guess_twice(checkpoint, create_backend(kFloat32), Drafts::kByMtp);
  on_emulated_cards(2, Experts::kWhole, [&](const Parallelism& parallelism) {
    const std::vector<float> shared =
        guess_twice(checkpoint, card_for(parallelism, kFloat32), Drafts::kByMtp);
    EXPECT_LT(largest_difference(shared, alone), 1e-3);
  });
}

// Each rank runs an engine of its own, and they all plan the same steps.
TEST(Cards, DraftAndAcceptAlikeInChainedSteps) {
  on_emulated_cards(2, Experts::kWhole, [&](const Parallelism& parallelism) {
    expect_chains_change_nothing([&] { return card_for(parallelism, {.deterministic = true}); });
  });
}

// Each rank knows only its own logits. The rows have their best on the last rank, on two ranks at
// once, and beside a NaN, which makes the draft token 0.
TEST(Cards, ExchangeOnlyCandidatesForTheirDrafts) {
  constexpr std::array<int64_t, 4> kBounds = {0, 3000, 3001, 5000};
  constexpr int64_t kTokens = kBounds.back();
  std::vector<float> all(3 * kTokens, -7);
  all[4999] = -1;
  all[kTokens + 3000] = all[kTokens + 2999] = all[kTokens + 4000] = 2;
  all[2 * kTokens + 17] = all[2 * kTokens + 4500] = 5;
  all[2 * kTokens + 3000] = NAN;
  on_emulated_cards(3, Experts::kSplit, [&](const Parallelism& parallelism) {
    const std::unique_ptr<Backend> card = card_for(parallelism);
    const Rows logits = card->allocate_rows(3, kTokens);
    const Rows target_logits = card->allocate_rows(6, 1);
    card->declare_cache_stream(1, 8);
    card->load(kPageSlots, {});
    std::vector<float> own = all;
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      const int rank = parallelism.rank();
      if (i % kTokens < kBounds[rank] || i % kTokens >= kBounds[rank + 1]) own[i] = 100;
    }
    card->write(std::as_bytes(std::span(own)), reinterpret_cast<std::byte*>(logits.data));
    DraftChains& chains = *card->draft_chains();
    chains.record(std::array{1}, target_logits.count,
                  {.guess =
                       [&](int64_t rows, bool /*first*/) {
                         card->enqueue(op::AllGather{logits.first(rows), kBounds});
                         return logits.first(rows);
                       },
                   .verify = [&](int64_t rows) { return target_logits.first(rows); },
                   .follow = [](int64_t /*rows*/) {}});
    Step roots;
    for (int row = 0; row < 3; ++row) roots.add_sequence(std::array{0}, std::array{9}, 1);
    take_nccl_calls();
    chains.start(roots, {1, std::vector(3, Chain{.end = kPageSlots})});
    EXPECT_THAT(chains.finish().verified, ::testing::ElementsAre(9, 4999, 9, 2999, 9, 0));
    const std::vector<NcclCall> calls = take_nccl_calls();
    ASSERT_EQ(calls.size(), 1);
    EXPECT_LT(calls[0].bytes, 256);
  });
}

TEST(Cards, GiveTheSameDeterministicBitsInAnyChunks) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kGlm5));
  const std::vector<Tokens> sequences{{3, 500, 77, 410, 9, 250}};
  on_emulated_cards(3, Experts::kSplit, [&](const Parallelism& parallelism) {
    const auto run = [&](int32_t chunk) {
      return run_in_chunks(checkpoint, card_for(parallelism, {.deterministic = true}), sequences,
                           chunk);
    };
    EXPECT_TRUE(run(6) == run(2));
  });
}

// The first layer's experts are on the cards, and the second's on the CPUs.
TEST(Cards, BalancingChangesNoDeterministicBitOnTheCardOrTheCpu) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kGlm5));
  const SkewedModel model(checkpoint, {1, 1});
  on_emulated_cards(2, Experts::kBalanced, [&](const Parallelism& balanced) {
    Parallelism idle = balanced;
    idle.balance_interval = 1000;
    const BackendOptions options{.residency = {.experts = {{}, {.on_card = 0}}},
                                 .deterministic = true};
    const std::vector<float> expected = Traffic(model, card_for(idle, options), 7).run(6);

    Traffic traffic(model, card_for(balanced, options), 7);
    EXPECT_TRUE(traffic.run(6) == expected);
    const ExpertLoad load = traffic.load();
    EXPECT_GE(load.moves, 2);
    EXPECT_EQ(load.tokens.at(0), 6 * 7);
    EXPECT_GT(load.rank_tokens.at(1), 0);
  });
}

TEST(Cards, AMovedExpertKeepsItsFactor) {
  const Checkpoint checkpoint = Checkpoint::open(data_path("models/deepseek32-nvfp4/hf"));
  const SkewedModel model(checkpoint, {1, 1});
  const std::vector<float> expected = Traffic(model, create_backend(kFloat32), 6).run(5);
  on_emulated_cards(2, Experts::kBalanced, [&](const Parallelism& parallelism) {
    Traffic traffic(model, card_for(parallelism, kFloat32), 6);
    EXPECT_LT(largest_difference(traffic.run(5), expected), 1e-3);
    EXPECT_GT(traffic.load().moves, 0);
  });
}

TEST(Cards, OneWithNoHeadsHasNoCacheToMove) {
  const RandomModel model(small_dense_config());
  ModelRunner runner(model, card_for({.group = make_detached_rank(7, 8)}), {1, 1});
  EXPECT_EQ(runner.cache_bytes_per_slot(), 0);
  emulator::take_activity();
  runner.backend().copy_slots(0, kPageSlots, kPageSlots);
  EXPECT_EQ(emulator::take_activity().kernel_launches, 0);
}

Step one_token_step(int32_t position, TokenId token) {
  Step step{.output_rows = {0}};
  step.add_sequence(std::array{0}, {&token, 1}, position);
  return step;
}

TEST(Cards, EachDrawsTheTokenThatItsNextStepNeeds) {
  constexpr int32_t kSteps = 4;
  const Checkpoint checkpoint = Checkpoint::open(data_path(kGlm5));
  ModelRunner alone(checkpoint, create_backend({.precision = Precision::kFloat32, .threads = 1}),
                    {1, 1});
  alone.load(1);
  Tokens expected{7};
  for (int32_t position = 0; position < kSteps; ++position) {
    const std::span logits = alone.run(one_token_step(position, expected.back()));
    expected.push_back(static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin()));
  }

  on_emulated_cards(2, Experts::kWhole, [&](const Parallelism& parallelism) {
    ModelRunner runner(checkpoint, card_for(parallelism, kFloat32), {1, 1});
    runner.load(1);
    TokenDrawer& drawer = *runner.backend().token_drawer();
    const std::array<Draw, 1> greedy{};
    Tokens drawn{7};
    const auto start = [&](const Step& step) { drawer.start(runner.start(step, Range{}), greedy); };
    start(one_token_step(0, 7));
    for (int32_t next = 1; next <= kSteps; ++next) {
      if (next < kSteps) start(one_token_step(next, drawn_token(0)));
      drawn.push_back(drawer.finish().front());
    }
    EXPECT_EQ(drawn, expected);
  });
}

TEST(Cards, ADecodeStepIsOneReplayWithTwoAllReducesALayer) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kGlm5));
  on_emulated_cards(2, Experts::kWhole, [&](const Parallelism& parallelism) {
    unsetenv("NCCL_PROTO");
    ModelRunner runner(checkpoint, card_for(parallelism), {1, 1});
    runner.load(1);
    EXPECT_EQ(std::getenv("NCCL_PROTO"), nullptr);
    take_nccl_calls();
    emulator::take_activity();
    runner.start(one_token_step(0, 7), /*read=*/Range{});
    runner.backend().read({});

    const emulator::Activity activity = emulator::take_activity();
    EXPECT_EQ(activity.graph_launches, 1);
    EXPECT_EQ(activity.kernel_launches, 0);
    const std::vector<NcclCall> calls = take_nccl_calls();
    // The embedding takes one more.
    EXPECT_EQ(std::ranges::count(calls, true, &NcclCall::reduces),
              2 * std::ssize(checkpoint.config().layers) + 1);
    EXPECT_EQ(std::ranges::count(calls, false, &NcclCall::reduces), 0);
    EXPECT_THAT(calls, ::testing::Each(::testing::Field(&NcclCall::protocol, "LL")));
  });
}

TEST(Cards, ARankCanRunAloneWithoutNccl) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kGlm5));
  const int64_t share = checkpoint.config().vocabulary / 4;
  emulated_nccl().installed = false;
  for (const int rank : {0, 3}) {
    BackendOptions options{.threads = 1, .isa = "sm_120"};
    options.parallelism.group = make_simulated_rank(rank, 4);
    const std::vector<Tokens> prompt{{static_cast<TokenId>(rank * share + 5)}};
    const std::vector<float> logits =
        run_in_chunks(checkpoint, create_tested_backend(options), prompt, 1)[0][0];
    options.isa.clear();
    const std::vector<float> on_cpu =
        run_in_chunks(checkpoint, create_backend(options), prompt, 1)[0][0];
    const auto own = [&](const std::vector<float>& all) {
      return std::vector(all.begin() + rank * share, all.begin() + (rank + 1) * share);
    };
    EXPECT_LT(relative_errors(own(logits), own(on_cpu)).typical, 0.1) << rank;
    EXPECT_EQ(std::ranges::count_if(logits, [](float logit) { return logit < -1e20F; }), 3 * share);
  }
  emulated_nccl().installed = true;
}

TEST(Cards, KeepTheProtocolThatTheUserChose) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kGlm5));
  on_emulated_cards(2, Experts::kSplit, [&](const Parallelism& parallelism) {
    setenv("NCCL_PROTO", "Simple", 1);
    Traffic(checkpoint, card_for(parallelism), 1).run(1);
    const std::vector<NcclCall> calls = take_nccl_calls();
    EXPECT_FALSE(calls.empty());
    EXPECT_THAT(calls, ::testing::Each(::testing::Field(&NcclCall::protocol, "Simple")));
    EXPECT_STREQ(std::getenv("NCCL_PROTO"), "Simple");
  });
}

}  // namespace
}  // namespace tacit::test
