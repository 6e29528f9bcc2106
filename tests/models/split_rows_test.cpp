// Steps whose rows the ranks share out: their results on CPU ranks, and their counts.

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <iostream>
#include <iterator>
#include <numeric>
#include <utility>

#include "backend/dry_backend.h"
#include "backend/host_backend.h"
#include "backend/row_split.h"
#include "checkpoint/checkpoint.h"
#include "models/draft_model.h"
#include "models/goldens.h"
#include "models/rank_runs.h"
#include "models/split_steps.h"
#include "support/files.h"

namespace tacit::test {
namespace {

constexpr const char* kTinyGlm5 = "models/glm5-tiny/split";

std::unique_ptr<Backend> cpu_rank(const Parallelism& parallelism = {},
                                  Precision precision = Precision::kFloat32) {
  return create_backend(
      {.precision = precision, .threads = 1, .parallelism = splitting_rows(parallelism)});
}

TEST(SplitRows, EveryRowHasOneRank) {
  for (int64_t ranks = 2; ranks <= 8; ++ranks) {
    for (int64_t rows = 2 * ranks; rows < 70; ++rows) {
      const RowSplit split{rows, ranks};
      std::vector<int> owners(rows);
      for (int64_t rank = 0; rank < ranks; ++rank) {
        ASSERT_LE(split.count_of(rank), split.most());
        EXPECT_EQ(split.row_of(rank, split.count_of(rank)), RowSplit::kNoRow);
        for (int64_t i = 0; i < split.count_of(rank); ++i) ++owners.at(split.row_of(rank, i));
      }
      EXPECT_THAT(owners, ::testing::Each(1)) << rows << " rows on " << ranks;
    }
  }
}

TEST(SplitRows, GiveTheLogprobsOfTransformers) {
  for (const char* name :
       {kTinyGlm5, "models/glm52-tiny/model-bf16.gguf", "models/kimi-int4/hf",
        "models/deepseek3-fp8/hf", "models/deepseek32-nvfp4/hf", "models/glm47-flash/hf"}) {
    const Checkpoint checkpoint = Checkpoint::open(data_path(name));
    const std::vector<Case> cases = read_cases(data_path(name));
    for (const auto& [ranks, experts] : {std::pair{3, Experts::kWhole}, {8, Experts::kSplit}}) {
      on_ranks(ranks, experts, [&](const Parallelism& parallelism) {
        const auto logits = run_in_chunks(checkpoint, cpu_rank(parallelism), tokens_of(cases), 40);
        EXPECT_LT(sorted_errors(cases, logits).back(), 1e-3) << name << " on " << ranks;
      });
    }
  }
}

TEST(SplitRows, MixedStepsGiveWhatTheyDoOnOneRank) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kTinyGlm5));
  const std::vector<float> alone = run_mixed_steps(checkpoint, cpu_rank());
  for (const int ranks : {2, 5, 8}) {
    on_ranks(ranks, Experts::kBalanced, [&](const Parallelism& parallelism) {
      EXPECT_LT(largest_difference(run_mixed_steps(checkpoint, cpu_rank(parallelism)), alone),
                1e-3);
      const Parallelism in_turn = without_overlap(parallelism);
      EXPECT_LT(largest_difference(run_mixed_steps(checkpoint, cpu_rank(in_turn)), alone), 1e-3);
    });
  }
}

TEST(SplitRows, DraftModelsGuessAsTheyDoOnOneRank) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kTinyGlm5));
  for (const Drafts drafts : {Drafts::kByMtp, Drafts::kByItself}) {
    const std::vector<float> alone = guess_twice(checkpoint, cpu_rank(), drafts);
    on_ranks(3, Experts::kSplit, [&](const Parallelism& parallelism) {
      const std::vector<float> shared = guess_twice(checkpoint, cpu_rank(parallelism), drafts);
      EXPECT_LT(largest_difference(shared, alone), 1e-3);
    });
  }
}

TEST(SplitRows, EveryRankCachesAndCountsAllTheRows) {
  constexpr int kRanks = 3;
  constexpr int64_t kRows = 13;
  const Checkpoint checkpoint = Checkpoint::open(data_path(kTinyGlm5));
  std::vector<std::vector<std::byte>> slots(kRanks);
  on_ranks(kRanks, Experts::kWhole, [&](const Parallelism& parallelism) {
    ModelRunner runner(checkpoint, cpu_rank(parallelism, Precision::kAuto), {kRows, 1});
    EXPECT_TRUE(runner.overlaps_exchanges());
    runner.load(1);
    Tokens tokens(kRows);
    std::iota(tokens.begin(), tokens.end(), 7);
    Step step;
    step.add_sequence(std::array{0}, tokens, 0);
    runner.run(step);
    const ExpertsConfig& experts = *checkpoint.config().experts;
    const std::vector<int64_t> counts = runner.expert_load()->tokens;
    EXPECT_EQ(std::reduce(counts.begin(), counts.begin() + experts.count), kRows * experts.used);
    slots[parallelism.rank()].resize(kRows * runner.cache_bytes_per_slot());
    runner.backend().export_slots(0, slots[parallelism.rank()]);
  });
  EXPECT_THAT(slots, ::testing::Each(slots.front()));
}

TEST(SplitRows, OtherFamiliesKeepToHeads) {
  for (const char* name : {"glm45/hf", "glm53-flash/hf", "deepseek4/hf", "qwen35moe/hf"}) {
    const ModelRunner runner(Checkpoint::open(data_path("models") / name),
                             cpu_rank({.group = make_detached_rank(0, 2)}), {64, 1});
    EXPECT_FALSE(runner.splits_rows()) << name;
  }
}

struct PromptCounts {
  double multiply_adds = 0;
  double sent_bytes = 0;        // by a GPU in a ring
  double overlapped_bytes = 0;  // of those, with attention or a feed-forward before their join
};

// Holds a pass to what ops.h says of exchanges. A host back end ends each at its start, and so
// would not show a missing join.
class OpenExchanges {
 public:
  ~OpenExchanges() { EXPECT_TRUE(open_.empty()); }

  // Returns the bytes that `op` is the first long op to overlap.
  double add(const Op& op, double sent_bytes) {
    if (const auto* join = std::get_if<op::JoinExchanges>(&op)) {
      std::erase_if(open_, [&](const Open& open) { return open.batch == join->batch.index; });
    }
    const std::vector<Rows> used = rows_of(op);
    const std::optional<MicroBatch> batch = exchange_started_by(op);
    const bool is_long =
        std::holds_alternative<op::Mla>(op) || std::holds_alternative<op::FeedForward>(op);
    double overlapped = 0;
    for (Open& open : open_) {
      EXPECT_TRUE(batch || !is_collective(kind_of(op))) << name_of(op);
      EXPECT_TRUE(std::ranges::find_first_of(used, open.rows, overlap) == used.end())
          << name_of(op);
      if (is_long) overlapped += std::exchange(open.bytes, 0);
    }
    if (batch) open_.push_back({batch->index, used, sent_bytes});
    return overlapped;
  }

 private:
  struct Open {
    int64_t batch;
    std::vector<Rows> rows;
    double bytes;
  };

  static std::vector<Rows> rows_of(const Op& op) {
    std::vector<Rows> all;
    std::visit([&](const auto& one) { std::ranges::copy(one.inputs(), std::back_inserter(all)); },
               op);
    for_each_output(op, [&](Rows rows) { all.push_back(rows); });
    return all;
  }

  static bool overlap(Rows a, Rows b) {
    return std::less()(a.data, b.row(b.count)) && std::less()(b.data, a.row(a.count));
  }

  std::vector<Open> open_;
};

// Runs no op. Unlike a Profiler, it sees those of a draft model too.
class CountingRank final : public HostBackend {
 public:
  CountingRank(const Parallelism& parallelism, PromptCounts& counts)
      : HostBackend({.threads = 1, .parallelism = parallelism}, CacheFormat::kBf16),
        counts_(counts) {}

  std::string description() const override { return "a count"; }
  std::string cache_signature() const override { return description(); }
  Ceilings measure_ceilings() override { return {}; }
  bool implements(const Op& /*op*/) const override { return true; }
  void finish_experts(const op::JoinExperts& /*op*/, std::span<double> /*exact*/) override {}

  void enqueue(const Op& op) override {
    if (const auto* use = std::get_if<op::UseRows>(&op)) run(*use);
    if (const auto* route = std::get_if<op::Route>(&op)) {
      std::ranges::fill(route->out.choices(route->logits.count), 0);
    }
    const Work work = work_of(op, {step(), *this});
    for (const double count : work.multiply_adds) counts_.multiply_adds += count;
    const double sent = copies_sent(op) * work.bytes * (1 - 1.0 / parallelism().ranks());
    counts_.sent_bytes += sent;
    counts_.overlapped_bytes += exchanges_.add(op, sent);
  }

 private:
  // Of the op's float32 rows. An all-reduce goes round twice, in BF16 only after a BeginSum.
  double copies_sent(const Op& op) {
    if (std::holds_alternative<op::BeginSum>(op)) has_begun_sum_ = true;
    const OpKind kind = kind_of(op);
    if (kind == OpKind::kAllReduce) return std::exchange(has_begun_sum_, false) ? 1 : 2;
    if (kind == OpKind::kHalfAllReduce) return 0.5;
    return kind == OpKind::kAllGather ? 1 : 0;
  }

  PromptCounts& counts_;
  OpenExchanges exchanges_;
  bool has_begun_sum_ = false;
};

constexpr int64_t kChunk = 2048;

// Of one rank, in a chunk of the whole GLM-5 with its MTP layer.
PromptCounts count_chunk(const Parallelism& parallelism, int32_t depth) {
  static const Checkpoint kGlm5 = Checkpoint::open_outline(data_path("configs/glm5.json"), {}, "");
  PromptCounts counts;
  ModelRunner runner(kGlm5, std::make_unique<CountingRank>(parallelism, counts), {kChunk, 1});
  const std::unique_ptr<DraftModel> mtp_layer = make_mtp_layer(kGlm5, runner);
  Step step{.output_rows = {kChunk - 1}};
  step.add_sequence(std::vector<int32_t>((depth + kChunk) / kPageSlots), Tokens(kChunk), depth);
  runner.start(step);
  mtp_layer->follow(step, step.tokens);
  return counts;
}

Parallelism one_of_eight(int rank = 0) {
  return {.group = make_detached_rank(rank, 8)};
}

// tests/cuda/split_rows_test.cpp holds NCCL's calls to the bytes that the ops declare.
TEST(Counts, AGlm5PromptTokenOnEightRanksSendsUnder30PercentOfFloat32AllReduces) {
  constexpr double kFloat32Bytes = kChunk * 78 * 2 * (2 * 7.0 / 8 * 6144 * sizeof(float));
  const double by_heads = count_chunk(one_of_eight(), 32768).sent_bytes / kFloat32Bytes;
  const double by_rows =
      count_chunk(splitting_rows(one_of_eight()), 32768).sent_bytes / kFloat32Bytes;
  std::cout << "sent: " << by_heads << " by heads, " << by_rows << " by rows\n";
  EXPECT_GT(by_heads, 0.5);
  EXPECT_THAT(by_rows, ::testing::AllOf(::testing::Gt(0.25), ::testing::Lt(0.3)));
}

// The rest is the new KV entries, which cross beside the queries' projection, and the step's ends.
TEST(Counts, TwoMicroBatchesOverlapOver90PercentOfAGlm5PromptsBytes) {
  const PromptCounts in_turn = count_chunk(splitting_rows(without_overlap(one_of_eight())), 32768);
  const PromptCounts both = count_chunk(splitting_rows(one_of_eight()), 32768);
  std::cout << "overlapped: " << both.overlapped_bytes / both.sent_bytes << "\n";
  EXPECT_EQ(in_turn.overlapped_bytes, 0);
  EXPECT_EQ(both.sent_bytes, in_turn.sent_bytes);
  EXPECT_GT(both.overlapped_bytes / both.sent_bytes, 0.9);
}

TEST(SplitRows, WholeAttentionWeightsNeedScratchOnlyForARanksOwnRows) {
  const Checkpoint glm5 = Checkpoint::open_outline(data_path("configs/glm5.json"), {}, "");
  const auto scratch_of = [&](const Parallelism& parallelism) {
    const ModelRunner runner(glm5, create_dry_backend({.parallelism = parallelism}), {kChunk, 1});
    return runner.backend().working_bytes(kChunk) - runner.backend().working_bytes(0);
  };
  EXPECT_EQ(scratch_of(splitting_rows(one_of_eight())), scratch_of(one_of_eight()));
}

// A rank does R + (all - R) / 8, where all repeat R. An uneven share would count as repeated too.
TEST(Counts, EightRanksRepeatUnder5PercentOfAGlm5PromptsMultiplyAdds) {
  for (const int32_t depth : {0, 32768}) {
    const double all = count_chunk({}, depth).multiply_adds;
    const auto repeated_share = [&](const Parallelism& parallelism) {
      const double own = count_chunk(parallelism, depth).multiply_adds;
      return (8 * own - all) / 7 / own;
    };
    const double by_heads = repeated_share(one_of_eight());
    EXPECT_GT(by_heads, 0.2);
    for (const int rank : {0, 7}) {
      const double by_rows = repeated_share(splitting_rows(one_of_eight(rank)));
      std::cout << "repeated after " << depth << " tokens: " << by_heads << " by heads, " << by_rows
                << " by rows\n";
      EXPECT_LT(std::abs(by_rows), 0.05) << "rank " << rank;
    }
  }
}

}  // namespace
}  // namespace tacit::test
