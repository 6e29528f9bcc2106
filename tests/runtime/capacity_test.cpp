#include "runtime/capacity.h"

#include <gmock/gmock.h>

#include "support/errors.h"

namespace tacit {
namespace {

constexpr ModelFootprint kModel{.context_length = 4096,
                                .vocabulary = 100,
                                .weight_bytes = 3'200'000,
                                .cache_bytes_per_slot = 100};

TEST(Capacity, SizesThePoolAndTheContext) {
  const struct {
    const char* name;
    CapacityOptions options;
    int64_t available_bytes;
    int64_t pool_tokens;
    int64_t max_model_len;
  } cases[] = {
      {"in proportion to the weights", {}, 1'000'000'000, 335'536, 4096},
      {"no more than can be used", {.max_num_seqs = 20}, 1'000'000'000, 81920, 4096},
      {"room for prefixes", {.max_model_len = 17, .max_num_seqs = 1}, 1'000'000'000, 512, 17},
      {"a share of what is left", {}, 9'600'000, 48000, 4096},
      {"weights that exceed memory", {}, 1'280'000, 800, 800},
      {"grown for a given length", {.max_model_len = 2048}, 1'280'000, 2048, 2048},
      {"a given pool", {.kv_cache_tokens = 100}, 1'000'000'000, 112, 100},
  };
  for (const auto& [name, options, available_bytes, pool_tokens, max_model_len] : cases) {
    const EngineLimits limits = plan_engine_limits(options, kModel, available_bytes);
    EXPECT_EQ(limits.scheduler.pages * kPageSlots, pool_tokens) << name;
    EXPECT_EQ(limits.max_model_len, max_model_len) << name;
  }
}

TEST(Capacity, SplittingAModelDoesNotShrinkItsCache) {
  ModelFootprint share = kModel;
  share.weight_bytes = 1'250'000;
  share.ranks = 8;
  EXPECT_EQ(plan_engine_limits({}, share, 1'000'000'000).scheduler.pages * kPageSlots, 400'000);
}

TEST(Capacity, OnAGpuTheCacheTakesWhatTheWeightsLeaveOrSharesWithTheExperts) {
  ModelFootprint model = kModel;
  model.movable_weight_bytes = 3'000'000;
  const auto pool_tokens = [&](int64_t available_bytes) {
    return plan_engine_limits({}, model, available_bytes).scheduler.pages * kPageSlots;
  };
  EXPECT_EQ(pool_tokens(6'400'000), 30400);  // all the experts fit
  EXPECT_EQ(pool_tokens(2'000'000), 4096);   // one context
  EXPECT_EQ(pool_tokens(520'000), 1600);     // half of what the other weights leave
  model.context_length = 1'000'000;
  EXPECT_EQ(pool_tokens(9'600'000), 60800);  // less than a context, but no expert has to leave
  EXPECT_THAT([&] { pool_tokens(190'000); }, test::fails_with("must be on the GPU take 200"));
}

TEST(Capacity, GivesASmallModelOneWholeContext) {
  ModelFootprint model = kModel;
  model.context_length = 1'000'001;
  EXPECT_EQ(plan_engine_limits({}, model, 1'000'000'000).max_model_len, 1'000'001);
}

TEST(Capacity, LeavesRoomForWorkingMemory) {
  ModelFootprint model = kModel;
  model.working_bytes = 3'200'000;
  EXPECT_EQ(plan_engine_limits({}, model, 9'600'000).scheduler.pages * kPageSlots, 24000);
  EXPECT_THAT([&] { plan_engine_limits({}, model, 3'000'000); },
              test::fails_with("needs 3201600 bytes, and 3000000", "--max-num-batched-tokens"));
}

TEST(Capacity, RefusesWhatCannotBeHad) {
  const std::pair<CapacityOptions, const char*> cases[] = {
      {{.max_model_len = 4097}, "the model's context of 4096"},
      {{.kv_cache_tokens = 64, .max_model_len = 65}, "does not fit --kv-cache-tokens 64"},
      {{.kv_cache_tokens = 3200}, "needs 320000 bytes, and 300000 are free"},
      {{.max_model_len = 4096}, "lower --max-model-len"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT([&] { plan_engine_limits(test.first, kModel, 300'000); },
                test::fails_with(test.second));
  }
}

TEST(Capacity, KeepsSequencesAndOutputRowsWithinAStep) {
  EXPECT_EQ(plan_step_limits({.max_num_seqs = 100}).output_rows, 100);
  EXPECT_EQ(plan_step_limits({.max_num_seqs = 1}).output_rows, 64);
  const SchedulerLimits small =
      plan_engine_limits({.max_num_batched_tokens = 7}, kModel, 1'000'000'000).scheduler;
  EXPECT_EQ(small.sequences, 7);
  EXPECT_EQ(small.output_rows, 7);
}

}  // namespace
}  // namespace tacit
