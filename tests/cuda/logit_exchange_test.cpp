// Sampling on several emulated cards, each of which has only its own columns of the logits.

#include <gmock/gmock.h>

#include <array>
#include <chrono>
#include <cmath>
#include <thread>

#include "backend/draft_chains.h"
#include "backend/gpu_batches.h"
#include "backend/harness.h"
#include "cuda/emulated_nccl.h"
#include "cuda/emulator/emulator.h"
#include "cuda/random_model.h"
#include "engine/drafting_engine.h"
#include "models/dry_steps.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

BackendOptions with_nccl(const Parallelism& parallelism, BackendOptions options = {}) {
  options.threads = 1;
  options.isa = "sm_120";
  options.parallelism = parallelism;
  options.parallelism.all_reduce = AllReduceKind::kNccl;
  return options;
}

void leave_sharded(Backend& card, Rows logits, std::span<const int64_t> bounds) {
  Step step;
  step.add_sequence(std::array{0}, std::array{0}, 0);
  card.run_step(step, [&](StepShape /*shape*/) { card.enqueue(op::AllGather{logits, bounds}); });
}

// A card whose steps only end with known logits. It has wrong ones in the other ranks' columns.
class KnownLogits {
 public:
  static constexpr int64_t kMostRows = 11;
  static constexpr int64_t kTokens = 2501;
  static constexpr int64_t kRowWithNan = 2;

  explicit KnownLogits(const Parallelism& parallelism)
      : card_(create_tested_backend(with_nccl(parallelism))),
        logits_(card_->allocate_rows(kMostRows, kTokens)) {
    const int64_t ranks = parallelism.ranks();
    for (int64_t rank = 0; rank <= ranks; ++rank) {
      bounds_.push_back(kTokens * rank * rank / (ranks * ranks));
    }
    card_->load(0, {});
  }

  // They are coarse, so the best are tied across the ranks.
  static float logit(int64_t row, int64_t token) {
    if (row == kRowWithNan && token == kTokens - 1) return NAN;
    return static_cast<float>(mix_bits(row * kTokens + token) % 400) / 32;
  }

  std::vector<TokenId> draw(std::span<const Draw> draws, Range read) {
    const Rows logits = logits_.first(std::ssize(draws));
    const int rank = card_->parallelism().rank();
    std::vector<float> own(logits.count * kTokens, 100);
    for (int64_t row = 0; row < logits.count; ++row) {
      for (int64_t token = bounds_[rank]; token < bounds_[rank + 1]; ++token) {
        own[row * kTokens + token] = logit(row, token);
      }
    }
    card_->write(std::as_bytes(std::span(own)), reinterpret_cast<std::byte*>(logits.data));
    leave_sharded(*card_, logits, bounds_);
    card_->gather_logits(logits.slice(read.begin, read.size()));
    card_->token_drawer()->start(logits, draws);
    const std::span tokens = card_->token_drawer()->finish();
    return {tokens.begin(), tokens.end()};
  }

  void expect_whole(int64_t row) {
    const std::span values = card_->read_array(logits_.row(row), kTokens);
    int64_t token = 0;
    EXPECT_TRUE(
        std::ranges::all_of(values, [&](float value) { return value == logit(row, token++); }));
  }

 private:
  std::unique_ptr<Backend> card_;
  Rows logits_;
  std::vector<int64_t> bounds_;
};

std::vector<Draw> mixed_draws(int64_t rows) {
  constexpr std::array kSettings{Draw{.temperature = 0.8F, .top_p = 0.9F}, Draw{},
                                 Draw{.temperature = 1}, Draw{.temperature = 2, .top_k = 20},
                                 Draw{.temperature = 1.5F, .min_p = 0.1F}};
  std::vector<Draw> draws;
  for (int64_t row = 0; row < rows; ++row) {
    draws.push_back(kSettings[row % kSettings.size()]);
    draws.back().key = draw_key(rows, row);
  }
  return draws;
}

class SharedDraws : public ::testing::TestWithParam<int> {};

// A different rank is late each time.
TEST_P(SharedDraws, GiveEveryRankTheTokensOfOneCard) {
  const std::vector<std::pair<std::vector<Draw>, Range>> batches{
      {mixed_draws(1), {}},       {mixed_draws(2), {}},          {mixed_draws(3), {}},
      {mixed_draws(5), {3, 4}},   {mixed_draws(11), {}},         {mixed_draws(2), {0, 2}},
      {std::vector<Draw>(1), {}}, {std::vector<Draw>(4), {1, 2}}};
  on_emulated_cards(GetParam(), Experts::kSplit, [&](const Parallelism& parallelism) {
    KnownLogits alone({});
    KnownLogits shared(parallelism);
    for (int round = 0; const auto& [draws, read] : batches) {
      SCOPED_TRACE(::testing::Message() << "batch " << round);
      const std::vector<TokenId> expected = alone.draw(draws, {});
      EXPECT_EQ(std::ranges::count(expected, TokenDrawer::kNotFinite),
                std::ssize(draws) > KnownLogits::kRowWithNan ? 1 : 0);
      if (round++ % parallelism.ranks() == parallelism.rank()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
      EXPECT_EQ(shared.draw(draws, read), expected);
      for (int64_t row = read.begin; row < read.end; ++row) shared.expect_whole(row);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Cards, SharedDraws, ::testing::Values(2, 3, 8));

// Each rank takes 8 such rows at a time.
TEST(Cards, DrawFromMoreRowsThanTheyExchangeAtOnce) {
  constexpr int64_t kTokens = kMostReceivedLogits / 8;
  constexpr std::array<int64_t, 3> kBounds = {0, kTokens / 2, kTokens};
  constexpr int64_t kRows = 17;
  on_emulated_cards(2, Experts::kSplit, [&](const Parallelism& parallelism) {
    const auto card = create_tested_backend(with_nccl(parallelism));
    card->allocate_rows(1, 2);  // sizes the link check
    card->load(0, {});
    const Rows logits = card->allocate_rows(kRows, kTokens);
    std::vector<float> own(kRows * kTokens);
    std::vector<TokenId> expected;
    for (int64_t row = 0; row < kRows; ++row) {
      expected.push_back(static_cast<TokenId>(kBounds[row % 2] + row));
      if (row % 2 == parallelism.rank()) own[row * kTokens + expected.back()] = 1;
    }
    card->write(std::as_bytes(std::span(own)), reinterpret_cast<std::byte*>(logits.data));
    leave_sharded(*card, logits, kBounds);
    std::vector<Draw> draws(kRows);
    draws.back().temperature = 0.01F;
    card->token_drawer()->start(logits, draws);
    EXPECT_THAT(card->token_drawer()->finish(), ::testing::ElementsAreArray(expected));
  });
}

ModelConfig one_layer_config(int64_t vocabulary) {
  ModelConfig config = small_glm5_config();
  config.vocabulary = vocabulary;
  config.layers.resize(1);
  return config;
}

// The second request has logprobs. The third has a budget for its reasoning, which runs out in a
// drafted row: one that seems to need no logits when its step starts.
std::vector<GenerationRequest> requests_of_each_kind() {
  return {{.prompt = {3, 1}, .sampling = {.top_p = 0.9F, .seed = 1}, .max_tokens = 6},
          {.prompt = {4}, .sampling = {.seed = 2}, .max_tokens = 2, .top_logprobs = 2},
          {.prompt = {1, 5},
           .sampling = {.temperature = 0},
           .max_tokens = 5,
           .reasoning = ReasoningSpan{.end = 7, .budget = 2}},
          {.prompt = {9}, .sampling = {.temperature = 2, .top_k = 5, .seed = 3}, .max_tokens = 6}};
}

void expect_near(const Replies& got, const Replies& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t reply = 0; reply < got.size(); ++reply) {
    ASSERT_EQ(got[reply].size(), expected[reply].size());
    for (size_t i = 0; i < got[reply].size(); ++i) {
      EXPECT_EQ(got[reply][i].first, expected[reply][i].first) << reply << ", " << i;
      EXPECT_NEAR(got[reply][i].second, expected[reply][i].second, 1e-3) << reply << ", " << i;
    }
  }
}

// Each rank runs an engine of its own, and they all plan the same steps.
TEST(Cards, ReplyAsOneDoesWhereSomeRequestsNeedTheHost) {
  const RandomModel model(one_layer_config(100));
  on_emulated_cards(3, Experts::kWhole, [&](const Parallelism& parallelism) {
    const auto run = [&](const Parallelism& cards, DraftsBy by) {
      auto card = create_tested_backend(with_nccl(cards, {.precision = Precision::kFloat32}));
      const DraftingSetup setup{.by = by, .nodes = 2, .children = 1, .pages = 8};
      return replies(*start_drafting(model, std::move(card), setup), requests_of_each_kind());
    };
    const Replies alone = run({}, DraftsBy::kNothing);
    EXPECT_EQ(alone[2][2].first, 7);
    expect_near(run(parallelism, DraftsBy::kNothing), alone);
    expect_near(run(parallelism, DraftsBy::kItself), alone);
  });
}

// What a rank's card has received for the output, beside what `tacit plan` counts.
class OutputTraffic {
 public:
  static constexpr int64_t kTokens = 1024;
  static constexpr int32_t kDrafts = 3;
  static constexpr StepLimits kLimits{16, 16};

  explicit OutputTraffic(const Parallelism& parallelism)
      : options_(with_nccl(parallelism, {.longest_context = kPageSlots})),
        runner_(model_, create_tested_backend(options_), kLimits),
        layer_(make_mtp_layer(model_, runner_, {kDrafts})) {
    runner_.load(kLimits.rows);
    runner_.backend().import_slots(
        0, std::vector<std::byte>(kLimits.rows * kPageSlots * runner_.cache_bytes_per_slot()));
  }

  DrySteps dry_steps() const { return {model_, options_, /*is_gpu=*/true, kLimits}; }

  std::vector<int64_t> plain(int32_t sequences, Draw draw, Range read = {}) {
    TokenDrawer& drawer = *runner_.backend().token_drawer();
    return bytes_of([&] {
      drawer.start(runner_.start(step_of(sequences), read), std::vector(sequences, draw));
      drawer.finish();
    });
  }

  std::vector<int64_t> drafted(int32_t sequences, Draw draw) {
    return bytes_of([&] {
      runner_.start_chains(step_of(sequences),
                           {kDrafts, std::vector(sequences, Chain{draw, 0, 0, kPageSlots})});
      runner_.backend().draft_chains()->finish();
    });
  }

 private:
  static Step step_of(int32_t sequences) {
    Step step;
    for (int32_t row = 0; row < sequences; ++row) {
      step.add_sequence(std::array{row}, std::array{row}, 1);
      step.output_rows.push_back(row);
    }
    return step;
  }

  // Of each call that is not a sum.
  static std::vector<int64_t> bytes_of(FunctionRef<void()> step) {
    take_nccl_calls();
    emulator::take_activity();
    step();
    const emulator::Activity activity = emulator::take_activity();
    EXPECT_EQ(activity.graph_launches, 1);
    EXPECT_EQ(activity.synchronisations, 1);
    EXPECT_EQ(activity.allocations + activity.captures, 0);
    std::vector<int64_t> bytes;
    for (const NcclCall& call : take_nccl_calls()) {
      if (!call.reduces) bytes.push_back(static_cast<int64_t>(call.bytes));
    }
    return bytes;
  }

  RandomModel model_{one_layer_config(kTokens)};
  BackendOptions options_;
  ModelRunner runner_;
  std::unique_ptr<DraftModel> layer_;
};

std::vector<int64_t> gathered_bytes(const std::vector<TalliedOp>& ops) {
  std::vector<int64_t> bytes;
  for (const TalliedOp& op : ops) {
    if (op.kind == OpKind::kAllGather) bytes.push_back(static_cast<int64_t>(op.work.bytes));
  }
  return bytes;
}

// A gather's bytes include the rank's own eighth, and so do those that the planner counts.
TEST(Counts, EachOfEightCardsReceivesAnEighthOfTheLogits) {
  using ::testing::ElementsAre;
  constexpr int64_t kRow = 4 * OutputTraffic::kTokens;
  constexpr int64_t kOthersOfRow = kRow * 7 / 8;
  constexpr int64_t kCandidates = 64;  // of a row
  constexpr Draw kSampled{.temperature = 1, .top_p = 0.95F};
  on_emulated_cards(8, Experts::kWhole, [&](const Parallelism& parallelism) {
    OutputTraffic traffic(parallelism);
    EXPECT_THAT(traffic.plain(1, kSampled), ElementsAre(kRow));
    EXPECT_THAT(traffic.plain(1, {}), ElementsAre(kCandidates));
    EXPECT_THAT(traffic.plain(16, kSampled), ElementsAre(2 * kOthersOfRow, 16 * 4));
    EXPECT_THAT(traffic.plain(16, {}), ElementsAre(16 * kCandidates));
    EXPECT_THAT(traffic.plain(8, kSampled, {5, 6}), ElementsAre(kRow, kOthersOfRow, 8 * 4));
    EXPECT_THAT(
        traffic.drafted(4, kSampled),
        ElementsAre(4 * kCandidates, 4 * kCandidates, 4 * kCandidates, 2 * kOthersOfRow, 16 * 4));

    DrySteps dry = traffic.dry_steps();
    EXPECT_THAT(gathered_bytes(dry.decode(1, 1)), ElementsAre(kRow));
    EXPECT_THAT(gathered_bytes(dry.decode(16, 1)), ElementsAre(2 * kRow, 16 * 4));
    EXPECT_THAT(gathered_bytes(dry.chains(4, 1, OutputTraffic::kDrafts)),
                ElementsAre(0, 0, 0, 2 * kRow, 16 * 4));
  });
}

// The links are checked with 8 bytes, of which a rank is sent half. Four tokens are gathered.
TEST(Links, AWrongSendOrAWrongTokenStopsTheStart) {
  for (const auto& [bytes, words] : {std::pair(size_t{4}, "scatter from each rank"),
                                     std::pair(size_t{16}, "sample the wrong tokens")}) {
    on_emulated_cards(2, Experts::kSplit, [&](const Parallelism& parallelism) {
      emulated_nccl().fault = [&](const NcclCall& call) {
        return !call.reduces && call.bytes == bytes ? NcclFault::kWrong : NcclFault::kNone;
      };
      const auto card = create_tested_backend(with_nccl(parallelism));
      card->allocate_rows(1, 2);
      EXPECT_THAT([&] { card->load(0, {}); }, fails_with(words));
    });
  }
}

}  // namespace
}  // namespace tacit::test
