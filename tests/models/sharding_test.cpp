// Models on several ranks, which are threads here, against their goldens and against one rank.

#include <gmock/gmock.h>

#include <atomic>
#include <mutex>

#include "checkpoint/checkpoint.h"
#include "checkpoint/slicing.h"
#include "cuda/random_model.h"
#include "engine/tree_logits.h"
#include "models/goldens.h"
#include "models/rank_runs.h"
#include "models/share.h"
#include "support/files.h"

namespace tacit::test {
namespace {

const BackendOptions kFloat32{.precision = Precision::kFloat32, .threads = 1};

BackendOptions with(BackendOptions options, const Parallelism& parallelism) {
  options.parallelism = parallelism;
  return options;
}

std::vector<Experts> ways_to_split(const ModelSource& model) {
  if (!model.config().experts) return {Experts::kSplit};
  return {Experts::kSplit, Experts::kWhole};
}

// Of each row, ascending.
std::vector<double> differences(const std::vector<Logits>& a, const std::vector<Logits>& b) {
  std::vector<double> all;
  for (size_t sequence = 0; sequence < a.size(); ++sequence) {
    for (size_t row = 0; row < a[sequence].size(); ++row) {
      all.push_back(largest_difference(a[sequence][row], b[sequence][row]));
    }
  }
  std::ranges::sort(all);
  return all;
}

// RandomModel counts what is asked of it, so its ranks must take turns. This counts what they read.
class WatchedModel final : public ModelSource {
 public:
  explicit WatchedModel(const ModelConfig& config) : model_(config) {}

  const ModelConfig& config() const override { return model_.config(); }
  std::vector<int64_t> integers(std::string_view name, const Shape& shape) const override {
    return model_.integers(name, shape);
  }

  Tensor tensor(std::string_view name, const Shape& shape) const override {
    const std::scoped_lock lock(mutex_);
    Tensor tensor = model_.tensor(name, shape);
    if (shape.size() > 1) tensor.source = std::make_shared<Watched>(tensor, values_read_);
    return tensor;
  }

  int64_t take_values_read() { return values_read_.exchange(0); }

 private:
  struct Watched final : ColumnSource {
    Watched(Tensor watched, std::atomic<int64_t>& counter)
        : tensor(std::move(watched)), values(counter) {}

    void read(int64_t first, int64_t count, std::byte* out) const override {
      read_columns(first, count, {0, tensor.shape.back()}, out);
    }
    void read_columns(int64_t first, int64_t count, Range columns, std::byte* out) const override {
      values += count * columns.size();
      read_tensor_columns(tensor, first, count, columns, out);
    }
    void advise(int64_t /*first*/, int64_t /*count*/, PageAdvice /*advice*/) const override {}

    Tensor tensor;
    std::atomic<int64_t>& values;
  };

  RandomModel model_;
  mutable std::mutex mutex_;
  mutable std::atomic<int64_t> values_read_ = 0;
};

void expect_matches_one_rank(const ModelSource& model, int ranks) {
  const std::vector<Tokens> sequences{{5, 299, 140, 31, 32}, {64, 0, 257}};
  const auto alone = run_in_chunks(model, create_backend(kFloat32), sequences, 4);
  for (const Experts experts : ways_to_split(model)) {
    const auto shared = run_on_ranks(model, kFloat32, ranks, experts, sequences, 4);
    EXPECT_LT(differences(shared, alone).back(), 1e-4) << ranks << " ranks";
  }
}

class ShardedModel : public ::testing::TestWithParam<const char*> {
 protected:
  std::filesystem::path path = data_path("models") / GetParam();
  Checkpoint checkpoint = Checkpoint::open(path);
  std::vector<Case> cases = read_cases(path);
};

TEST_P(ShardedModel, Float32GivesTheLogprobsOfTransformers) {
  for (const int ranks : {2, 3, 4}) {
    for (const Experts experts : ways_to_split(checkpoint)) {
      const auto logits = run_on_ranks(checkpoint, kFloat32, ranks, experts, tokens_of(cases), 40);
      EXPECT_LT(sorted_errors(cases, logits).back(), 1e-3) << ranks << " ranks";
    }
  }
}

TEST_P(ShardedModel, DefaultPrecisionStaysCloseAndNoBitDependsOnChunksOrResidence) {
  for (const Experts experts : ways_to_split(checkpoint)) {
    const auto logits = run_on_ranks(checkpoint, {}, 2, experts, tokens_of(cases), 128);
    const std::vector<double> errors = sorted_errors(cases, logits);
    EXPECT_LT(errors[errors.size() / 2], 0.3);
    EXPECT_TRUE(run_on_ranks(checkpoint, {.residency = none_in_ram()}, 2, experts, tokens_of(cases),
                             23) == logits);
  }
}

INSTANTIATE_TEST_SUITE_P(Files, ShardedModel,
                         ::testing::Values("glm5-tiny/split/model-bf16-00002-of-00003.gguf",
                                           "glm52-tiny/model-bf16.gguf", "llama-tiny/hf",
                                           "llama-tiny/model-bf16.gguf",
                                           "qwen3-tiny/model-bf16.gguf", "deepseek3-fp8/hf",
                                           "deepseek32-nvfp4/hf", "glm47-flash/hf", "kimi-int4/hf",
                                           "qwen3moe-int4/hf"));

INSTANTIATE_TEST_SUITE_P(Sparse, ShardedModel,
                         ::testing::Values("deepseek4/hf", "qwen38next/hf", "minimax3/hf",
                                           "glm53-flash/hf"));

Checkpoint open_glm5() {
  return Checkpoint::open(data_path("models/glm5-tiny/split"));
}

TEST(Sharding, TheReferenceOpsGiveTheGoldensOnMoreRanksThanHeads) {
  const std::vector<Case> cases = read_cases(data_path("models/glm5-tiny/split"));
  const BackendOptions options{Precision::kFloat32, 1, "reference"};
  for (const Experts experts : {Experts::kSplit, Experts::kWhole}) {
    const auto logits = run_on_ranks(open_glm5(), options, 6, experts, {cases[3].tokens}, 40);
    EXPECT_LT(sorted_errors({cases[3]}, logits).back(), 1e-3);
  }
}

// A sum that differs in its last bit now and then flips the rounding of a cached value.
TEST(Sharding, AnFp8CacheGivesWhatItDoesOnOneRank) {
  BackendOptions options = kFloat32;
  options.cache_type = CacheType::kFp8;
  for (const char* name : {"models/glm5-tiny/split", "models/llama-tiny/hf"}) {
    const Checkpoint checkpoint = Checkpoint::open(data_path(name));
    const std::vector<Tokens> sequences = tokens_of(read_cases(data_path(name)));
    const std::vector<double> errors =
        differences(run_on_ranks(checkpoint, options, 4, Experts::kWhole, sequences, 40),
                    run_in_chunks(checkpoint, create_backend(options), sequences, 40));
    EXPECT_LT(errors[errors.size() / 2], 1e-3) << name;
  }
}

TEST(Sharding, EachNodeOfATreeHasTheLogitsOfItsPath) {
  const Checkpoint checkpoint = open_glm5();
  for (const Experts experts : {Experts::kSplit, Experts::kBalanced}) {
    on_ranks(4, experts, [&](const Parallelism& parallelism) {
      const BackendOptions options{.threads = 1, .deterministic = true};
      expect_logits_of_paths(checkpoint, create_backend(with(options, parallelism)), 14, 10);
    });
  }
}

TEST(Sharding, DraftModelsGuessAsTheyDoOnOneRank) {
  const Checkpoint checkpoint = open_glm5();
  for (const Drafts drafts : {Drafts::kByMtp, Drafts::kByItself}) {
    const std::vector<float> alone = guess_twice(checkpoint, create_backend(kFloat32), drafts);
    for (const auto& [ranks, experts] : {std::pair{2, Experts::kSplit}, {5, Experts::kBalanced}}) {
      on_ranks(ranks, experts, [&](const Parallelism& parallelism) {
        const std::vector<float> shared =
            guess_twice(checkpoint, create_backend(with(kFloat32, parallelism)), drafts);
        EXPECT_LT(largest_difference(shared, alone), 1e-3);
      });
    }
  }
}

TEST(Sharding, EveryRankCachesTheSameLatentsEvenWithoutHeads) {
  constexpr int kRanks = 5;
  const Checkpoint checkpoint = open_glm5();
  std::vector<std::vector<std::byte>> slots(kRanks);
  on_ranks(kRanks, Experts::kSplit, [&](const Parallelism& parallelism) {
    ModelRunner runner(checkpoint, create_backend(with({.threads = 1}, parallelism)), {3, 1});
    runner.load(1);
    Step step;
    step.add_sequence(std::array{0}, Tokens{7, 8, 9}, 0);
    runner.run(step);
    slots[parallelism.rank()].resize(3 * runner.cache_bytes_per_slot());
    runner.backend().export_slots(0, slots[parallelism.rank()]);
  });
  EXPECT_THAT(slots, ::testing::Each(slots.front()));
}

TEST(Sharding, GroupedAttentionWithBiasesMatchesOneRankOnAnyNumber) {
  ModelConfig config = small_dense_config();
  config.grouped_attention->output_bias = true;
  const WatchedModel model(config);
  for (const int ranks : {2, 3, 8}) expect_matches_one_rank(model, ranks);
}

// GLM-5's heads and its experts' width and types, on a narrower residual.
ModelConfig narrow_glm5_layer() {
  ModelConfig config = glm5_config(1, 8, 300);
  config.hidden = 256;
  config.experts->used = 3;
  config.latent_attention->q_rank = 64;
  return config;
}

TEST(Sharding, EightRanksOfAGlm5LayerMatchOne) {
  expect_matches_one_rank(WatchedModel(narrow_glm5_layer()), 8);
}

TEST(Sharding, ARankReadsAndHoldsOnlyItsShareAndDeclaresItAlone) {
  WatchedModel model(narrow_glm5_layer());
  const auto sizes_on = [&](const Parallelism& parallelism) {
    ModelRunner runner(model, create_backend(with({.threads = 1}, parallelism)), {1, 1});
    EXPECT_EQ(model.take_values_read(), 0);
    runner.load(1);
    return std::pair{runner.weight_bytes(), model.take_values_read()};
  };
  const auto [all_bytes, all_values] = sizes_on({});
  for (const Experts experts : {Experts::kSplit, Experts::kWhole}) {
    const auto [bytes, values] = sizes_on(parallelism_of(make_detached_rank(3, 4), experts));
    EXPECT_LT(bytes, all_bytes * 27 / 100);
    EXPECT_LT(values, all_values * 27 / 100);
  }
}

std::vector<int64_t> group_shares(int64_t count, int64_t group, int64_t unit, int64_t ranks) {
  std::vector<int64_t> sizes;
  int64_t end = 0;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const Share share = split_groups(count, group, unit, rank, ranks);
    EXPECT_EQ(std::exchange(end, share.own.end), share.own.begin);
    sizes.push_back(share.size());
  }
  EXPECT_EQ(end, count);
  return sizes;
}

TEST(Shares, HeadsAreCutOnBlocksAndNeverAcrossPartOfAGroup) {
  using ::testing::ElementsAre;
  EXPECT_THAT(group_shares(64, 1, 1, 3), ElementsAre(22, 21, 21));
  EXPECT_THAT(group_shares(9, 3, 1, 2), ElementsAre(6, 3));
  EXPECT_THAT(group_shares(16, 8, 2, 4), ElementsAre(4, 4, 4, 4));
  EXPECT_THAT(group_shares(6, 3, 1, 3), ElementsAre(3, 2, 1));
  EXPECT_THAT(group_shares(28, 7, 2, 4), ElementsAre(14, 14, 0, 0));
  EXPECT_THAT(group_shares(4, 1, 4, 2), ElementsAre(4, 0));
}

}  // namespace
}  // namespace tacit::test
