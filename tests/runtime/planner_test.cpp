#include "runtime/planner.h"

#include <gmock/gmock.h>

#include <random>

#include "support/errors.h"

namespace tacit {
namespace {

constexpr int64_t kMB = 1'000'000;
constexpr int64_t kGB = 1000 * kMB;
constexpr int64_t kMargin = 256 << 20;  // of RAM, up to 13 GB

// A table of 50 MB, a dense matrix of 150 MB, and three layers of ten experts of 100 MB.
Manifest small_model() {
  return {
      .context_length = 4096,
      .vocabulary = 100,
      .weight_bytes = 3200 * kMB,
      .expert_layers = std::vector(3, MatrixSize{MatrixUse::kExperts, 10, 100 * kMB, 100 * kMB}),
      .others = {{MatrixUse::kLookup, 1, 50 * kMB, 50 * kMB},
                 {MatrixUse::kProduct, 1, 150 * kMB, 150 * kMB}},
      .slot_bytes = 100'000,
      .step = plan_step_limits({})};
}

FreeMemory on_card(int64_t card_bytes, int64_t ram_bytes = 100 * kGB) {
  return {ram_bytes, card_bytes};
}

TEST(Planner, SizesThePoolAndTheContext) {
  const struct {
    const char* name;
    CapacityOptions options;
    int64_t ram_bytes;
    int64_t pool_tokens;
    int64_t max_model_len;
  } cases[] = {
      {"in proportion to the weights", {}, 1000 * kGB, 128'000, 4096},
      {"no more than can be used", {.max_num_seqs = 20}, 1000 * kGB, 81920, 4096},
      {"room for prefixes", {.max_model_len = 17, .max_num_seqs = 1}, 1000 * kGB, 512, 17},
      {"a share of what is left", {}, 9600 * kMB + kMargin, 48000, 4096},
      {"weights that exceed memory", {}, 1280 * kMB, 800, 800},
      {"short requests still share a pool", {.max_model_len = 160}, 3200 * kMB, 2000, 160},
      {"grown for a given length", {.max_model_len = 2048}, 1280 * kMB, 2048, 2048},
      {"a given pool", {.kv_cache_tokens = 100}, 1000 * kGB, 112, 100},
  };
  for (const auto& [name, options, ram_bytes, pool_tokens, max_model_len] : cases) {
    const Plan plan = make_plan(small_model(), options, {ram_bytes});
    EXPECT_EQ(plan.cache_tokens(), pool_tokens) << name;
    EXPECT_EQ(plan.limits.max_model_len, max_model_len) << name;
  }
}

TEST(Planner, WeightsLeaveRamForAUsefulPoolAndNoMore) {
  Manifest model = small_model();
  model.slot_bytes = 1000;
  EXPECT_EQ(make_plan(model, {}, {3 * kGB}).cache_tokens(), 32768);
}

TEST(Planner, SharesThePoolsBetweenTokensAndRecurrentStates) {
  Manifest model = small_model();
  model.state_bytes = 10 * kMB;
  const struct {
    const char* name;
    CapacityOptions options;
    int64_t ram_bytes;
    int64_t states;
    int64_t sequences;
    int64_t pool_tokens;
  } cases[] = {
      {"no more than can be used", {}, 1000 * kGB, 3 * 128 + 32 + 250, 128, 128'000},
      {"half each", {}, 9600 * kMB + kMargin, 240, 80, 24000},
      {"one context first", {}, 4200 * kMB + kMargin, 34, 11, 4096},
      {"never too few to run", {}, 1120 * kMB, 4, 1, 288},
      {"a given number", {.recurrent_states = 9}, 9600 * kMB + kMargin, 9, 3, 47088},
  };
  for (const auto& [name, options, ram_bytes, states, sequences, pool_tokens] : cases) {
    const Plan plan = make_plan(model, options, {ram_bytes});
    EXPECT_EQ(plan.limits.scheduler.states, states) << name;
    EXPECT_EQ(plan.limits.scheduler.sequences, sequences) << name;
    EXPECT_EQ(plan.cache_tokens(), pool_tokens) << name;
    EXPECT_LE(plan.ram.bytes + plan.cache_bytes + plan.state_bytes, ram_bytes) << name;
  }
  EXPECT_THAT([&] { make_plan(model, {.recurrent_states = 1000}, {5 * kGB}); },
              test::fails_with("lower --recurrent-states"));
}

TEST(Planner, SplittingAModelDoesNotShrinkItsCache) {
  Manifest share = small_model();
  share.ranks = 2;
  EXPECT_EQ(make_plan(share, {}, {1000 * kGB}).cache_tokens(), 256'000);
}

TEST(Planner, OnAGpuTheCacheTakesWhatTheWeightsLeaveOrSharesWithTheExperts) {
  Manifest model = small_model();
  const auto pool_tokens = [&](int64_t bytes) {
    return make_plan(model, {}, on_card(bytes)).cache_tokens();
  };
  EXPECT_EQ(pool_tokens(6400 * kMB), 30400);  // all the experts fit
  EXPECT_EQ(pool_tokens(2000 * kMB), 4096);   // one context
  EXPECT_EQ(pool_tokens(520 * kMB), 3200);    // all that the other weights leave
  model.context_length = 1'000'000;
  EXPECT_EQ(pool_tokens(9600 * kMB), 60800);  // less than a context, but no expert has to leave
  model.slot_bytes = 1000;
  EXPECT_EQ(pool_tokens(400 * kMB), 131072);  // an agent's context comes before any expert
  EXPECT_EQ(pool_tokens(840 * kMB), 320000);  // and a longer one has half
  EXPECT_THAT([&] { pool_tokens(190 * kMB); }, test::fails_with("must be on the GPU take 200"));
}

TEST(Planner, WholeAttentionWeightsMayTakeSomeCacheButNoExpertOrContext) {
  const struct {
    const char* name;
    int64_t context;
    CapacityOptions options;
    int64_t added_bytes;
    bool affordable;
  } cases[] = {
      {"a quarter of the cache", 4096, {}, 700 * kMB, true},
      {"half of it", 4096, {}, 1400 * kMB, false},
      {"a context that fitted", 250'000, {}, 700 * kMB, false},
      {"a context that is cut anyway", 1'000'000, {}, 700 * kMB, true},
      {"beside a given pool", 4096, {.kv_cache_tokens = 100'000}, 1400 * kMB, true},
      {"experts", 4096, {.kv_cache_tokens = 250'000}, 700 * kMB, false},
  };
  for (const auto& [name, context, options, added_bytes, affordable] : cases) {
    Manifest model = small_model();
    model.slot_bytes = 10'000;
    model.context_length = context;
    const Plan plain = make_plan(model, options, on_card(6 * kGB));
    model.others.push_back({MatrixUse::kProduct, 1, added_bytes, added_bytes});
    model.weight_bytes += added_bytes;
    EXPECT_EQ(split_is_affordable(make_plan(model, options, on_card(6 * kGB)), plain), affordable)
        << name;
  }
}

TEST(Planner, GivesASmallModelOneWholeContext) {
  Manifest model = small_model();
  model.context_length = 1'000'001;
  EXPECT_EQ(make_plan(model, {}, {1000 * kGB}).limits.max_model_len, 1'000'001);
}

TEST(Planner, LeavesRoomForWorkingMemory) {
  Manifest model = small_model();
  model.working_bytes = 3200 * kMB;
  EXPECT_EQ(make_plan(model, {}, {9600 * kMB + kMargin}).cache_tokens(), 24000);
  EXPECT_THAT(
      [&] { make_plan(model, {}, {3 * kGB}); },
      test::fails_with("needs 3201600000 bytes, and 3000000000", "--max-num-batched-tokens"));
}

TEST(Planner, RefusesWhatCannotBeHad) {
  const std::pair<CapacityOptions, const char*> cases[] = {
      {{.max_model_len = 4097}, "the model's context of 4096"},
      {{.kv_cache_tokens = 64, .max_model_len = 65}, "does not fit --kv-cache-tokens 64"},
      {{.kv_cache_tokens = 3200}, "needs 320000000 bytes, and 300000000 are free"},
      {{.max_model_len = 4096}, "lower --max-model-len"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT([&] { make_plan(small_model(), test.first, {300 * kMB}); },
                test::fails_with(test.second));
  }
}

TEST(Planner, KeepsSequencesAndOutputRowsWithinAStep) {
  EXPECT_EQ(plan_step_limits({.max_num_seqs = 100}).output_rows, 100);
  EXPECT_EQ(plan_step_limits({.max_num_seqs = 1}).output_rows, 64);
  Manifest model = small_model();
  model.step = plan_step_limits({.max_num_batched_tokens = 7});
  const SchedulerLimits small = make_plan(model, {}, {1000 * kGB}).limits.scheduler;
  EXPECT_EQ(small.sequences, 7);
  EXPECT_EQ(small.output_rows, 7);
}

TEST(Planner, WeightsLeaveRamByDegrees) {
  const auto short_of = [](int64_t bytes) {
    constexpr int64_t kEnough = 3200 * kMB + 16 * kMB + kMargin;
    return make_plan(small_model(), {.kv_cache_tokens = 160}, {kEnough - bytes});
  };
  EXPECT_EQ(short_of(0).files, (Tier{0, 0}));
  EXPECT_EQ(short_of(1).files, (Tier{50 * kMB, 0}));  // the table
  EXPECT_FALSE(short_of(1).streams_weights);
  EXPECT_TRUE(short_of(125 * kMB).streams_weights);
  EXPECT_EQ(short_of(125 * kMB).files, (Tier{150 * kMB, 1}));
  EXPECT_EQ(short_of(1025 * kMB).files, (Tier{1050 * kMB, 10}));
  EXPECT_EQ(short_of(3050 * kMB).ram, (Tier{150 * kMB, 0}));
  EXPECT_EQ(short_of(3051 * kMB).ram, (Tier{0, 0}));
}

TEST(Planner, ExpertsThatAreReadFromTheFilesNeedBuffers) {
  Manifest model = small_model();
  model.read_buffer_bytes = 200 * kMB;
  constexpr int64_t kEnough = 3150 * kMB + 16 * kMB + kMargin;
  EXPECT_EQ(make_plan(model, {.kv_cache_tokens = 160}, {kEnough}).files.experts, 0);
  EXPECT_EQ(make_plan(model, {.kv_cache_tokens = 160}, {kEnough - 1}).files.experts, 3);
  EXPECT_THAT([&] { make_plan(model, {.kv_cache_tokens = 160}, {200 * kMB}); },
              test::fails_with("takes 16.0 MB more"));
}

TEST(Planner, ExpertsFillTheCardLayerAfterLayerAndRamInTurns) {
  const Plan plan =
      make_plan(small_model(), {.kv_cache_tokens = 160}, on_card(1516 * kMB, 1100 * kMB + kMargin));
  EXPECT_EQ(
      describe_residency(plan),
      "1.5 GB on the GPU (13 experts), 1.1 GB in RAM (11 experts), 600.0 MB left in the files "
      "(6 experts)");
  const Residence second = plan.residency.experts.at(1);
  EXPECT_EQ(second.on_card, 3);
  EXPECT_EQ(second.in_ram.begin, 3);
  EXPECT_EQ(second.in_ram.end, 9);
  EXPECT_EQ(plan.residency.experts.at(2).in_ram.end, 5);
}

TEST(Planner, ACardCachesSomeOfEveryLayerIfRamHoldsAll) {
  Manifest model = small_model();
  model.card_may_cache = true;
  const auto plan_for = [&](int64_t card_bytes, int64_t ram_bytes) {
    return make_plan(model, {.kv_cache_tokens = 160}, on_card(card_bytes, ram_bytes + kMargin));
  };
  const Plan plan = plan_for(1516 * kMB, 3000 * kMB);
  EXPECT_TRUE(plan.residency.card_caches_experts);
  EXPECT_EQ(plan.residency.experts.at(0).on_card, 5);
  EXPECT_EQ(plan.residency.experts.at(2).on_card, 4);
  EXPECT_EQ(plan.ram.bytes + plan.mirrored_bytes, 3000 * kMB);
  EXPECT_FALSE(plan.streams_weights);
  EXPECT_FALSE(plan_for(1516 * kMB, 2999 * kMB).residency.card_caches_experts);
  EXPECT_FALSE(plan_for(2716 * kMB, 3000 * kMB).residency.card_caches_experts);
}

TEST(Planner, ASparseModelsCacheGoesOnInRamSoThatACardCostsNoContext) {
  Manifest model = small_model();
  model.offloadable_kv = {{0, 40'000, 64}, {2, 40'000, 64}, {1, 10'000}, {3, 10'000}};
  const auto pinned_for = [&](int64_t card_bytes) {
    const Plan plan = make_plan(model, {}, on_card(card_bytes));
    EXPECT_EQ(plan.limits.max_model_len, make_plan(model, {}, {100 * kGB}).limits.max_model_len);
    EXPECT_LE(plan.card.bytes + plan.cache_bytes - plan.pinned_cache_bytes + plan.staging_bytes,
              card_bytes);
    EXPECT_EQ(plan.card.bytes + plan.ram.bytes, model.weight_bytes);
    return plan.residency.pinned_kv_tensors;
  };
  EXPECT_THAT(pinned_for(610 * kMB), ::testing::IsEmpty());
  EXPECT_THAT(pinned_for(560 * kMB), ::testing::IsEmpty());  // the table alone
  EXPECT_THAT(pinned_for(500 * kMB), ::testing::ElementsAre(0, 2));
  EXPECT_THAT(pinned_for(360 * kMB), ::testing::ElementsAre(0, 2, 1));
  EXPECT_THAT([&] { pinned_for(300 * kMB); }, test::fails_with("not enough GPU memory"));

  // A context of a million leaves half of a large card to the experts.
  model.context_length = 1'000'000;
  model.expert_layers.assign(100, model.expert_layers[0]);
  model.weight_bytes = 100'200 * kMB;
  const Plan plan = make_plan(model, {}, on_card(80'200 * kMB, 1000 * kGB));
  EXPECT_EQ(plan.cache_tokens(), 400'000);
  EXPECT_EQ(plan.card.experts, 400);
}

TEST(Planner, TheChunkGrowsWithTheExpertsAndFromADisk) {
  Manifest model = small_model();
  model.weight_bytes = 400 * kGB;
  model.working_bytes = 500 * kMB;
  EXPECT_EQ(plan_step_rows(model, {}, {500 * kGB}), 512);
  model.sparsity = 32;
  EXPECT_EQ(plan_step_rows(model, {}, {500 * kGB}), 2048);
  EXPECT_EQ(plan_step_rows(model, {}, {409 * kGB}), 512);  // no expert leaves RAM for it
  EXPECT_EQ(plan_step_rows(model, {}, {128 * kGB}), 8192);
  EXPECT_EQ(plan_step_rows(model, {}, {8 * kGB}), 2048);
  EXPECT_EQ(plan_step_rows(model, {.kv_cache_tokens = 70'000}, {8 * kGB}), 512);

  const auto beside_streams = [](const CapacityOptions& options, int64_t ram_bytes) {
    return make_plan(small_model(), options, {ram_bytes}).limits.scheduler.chunk_beside_streams;
  };
  EXPECT_EQ(beside_streams({}, 100 * kGB), 512);
  EXPECT_EQ(beside_streams({}, 2 * kGB), INT64_MAX);
  EXPECT_EQ(beside_streams({.max_num_batched_tokens = 4096}, 100 * kGB), INT64_MAX);
}

TEST(Planner, KeepsToWhatEveryRankCanHave) {
  Manifest model = small_model();
  const FreeMemory memory = on_card(2750 * kMB);
  EXPECT_EQ(make_plan(model, {}, memory).card.experts, 21);
  const Plan smaller_pool = make_plan(model, {}, memory, {.pages = 10});
  EXPECT_EQ(smaller_pool.limits.max_model_len, 160);
  EXPECT_EQ(smaller_pool.card.experts, 25);

  model.whole_layers = true;
  EXPECT_EQ(make_plan(model, {}, memory).card.experts, 20);
  EXPECT_EQ(make_plan(model, {}, memory, {.card_layers = 1}).card.experts, 10);
}

// Random models and flags, in memory that grows by random steps.
class PlannerProperty : public ::testing::TestWithParam<int> {
 protected:
  PlannerProperty() {
    model_ = {.context_length = between(100, 200'000),
              .whole_layers = between(0, 3) == 0,
              .slot_bytes = between(1000, 100'000),
              .step = plan_step_limits({}),
              .working_bytes = between(1, 500) * kMB};
    const auto add = [&](std::vector<MatrixSize>& list, MatrixUse use, int64_t count) {
      const int64_t bytes = between(kMB, 40 * kMB);
      list.push_back({use, count, bytes, bytes});
      model_.weight_bytes += count * bytes;
    };
    add(model_.others, MatrixUse::kLookup, 1);
    for (int64_t left = between(1, 20); left > 0; --left) {
      add(model_.others, MatrixUse::kProduct, between(1, 2));
    }
    for (int64_t left = between(0, 12); left > 0; --left) {
      add(model_.expert_layers, MatrixUse::kExperts, 32);
    }
    if (between(0, 2) == 0) options_.max_model_len = between(1, model_.context_length);
    if (between(0, 3) == 0) options_.kv_cache_tokens = model_.context_length;
  }

  int64_t between(int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }

  // Calls compare(smaller, larger) for the plans of neighbouring sizes.
  template <class MemoryOf, class Compare>
  void sweep(const MemoryOf& memory_of, const Compare& compare) {
    std::optional<Plan> last;
    for (int64_t bytes = kMB; bytes < 200 * kGB; bytes += between(1, bytes / 50)) {
      SCOPED_TRACE(bytes);
      Plan plan;
      try {
        plan = make_plan(model_, options_, memory_of(bytes));
      } catch (const Error& error) {
        ASSERT_FALSE(last) << "less memory was enough: " << error.what();
        continue;
      }
      expect_within(memory_of(bytes), plan);
      if (last) {
        EXPECT_LE(plan.files.bytes, last->files.bytes);
        compare(*last, plan);
      }
      last = plan;
    }
    ASSERT_TRUE(last);
    EXPECT_EQ(last->files.bytes, 0);
  }

  void expect_within(const FreeMemory& memory, const Plan& plan) const {
    const int64_t on_device = memory.card_bytes ? plan.card.bytes : plan.ram.bytes;
    EXPECT_LE(on_device + plan.cache_bytes + model_.working_bytes, memory.device_bytes());
    EXPECT_LE(plan.ram.bytes, std::max<int64_t>(memory.ram_bytes - kMargin, 0));
    EXPECT_EQ(plan.card.bytes + plan.ram.bytes + plan.files.bytes, model_.weight_bytes);
    EXPECT_EQ(plan.card.experts + plan.ram.experts + plan.files.experts, model_.experts());
    EXPECT_LE(plan.limits.max_model_len, plan.cache_tokens());
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  Manifest model_;
  CapacityOptions options_;
};

TEST_P(PlannerProperty, MoreRamNeverGivesLess) {
  sweep([](int64_t bytes) { return FreeMemory{bytes}; },
        [](const Plan& smaller, const Plan& larger) {
          EXPECT_GE(larger.ram.experts, smaller.ram.experts);
          EXPECT_GE(larger.cache_tokens(), smaller.cache_tokens());
        });
}

TEST_P(PlannerProperty, MoreRamBesideACardNeverGivesLess) {
  const int64_t card_bytes = model_.weight_bytes - model_.expert_card_bytes() / 2 +
                             model_.working_bytes +
                             (options_.max_model_len || options_.kv_cache_tokens
                                  ? (model_.context_length + kPageSlots) * model_.slot_bytes
                                  : 10 * kMB);
  sweep([&](int64_t bytes) { return on_card(card_bytes, bytes); },
        [](const Plan& smaller, const Plan& larger) {
          EXPECT_EQ(larger.card, smaller.card);
          EXPECT_GE(larger.ram.experts, smaller.ram.experts);
          EXPECT_EQ(larger.cache_tokens(), smaller.cache_tokens());
        });
}

// The KV cache shrinks at one size only: where a useful one first fits beside all the experts.
TEST_P(PlannerProperty, ALargerCardNeverHoldsFewerExperts) {
  int shrinks = 0;
  sweep([](int64_t bytes) { return on_card(bytes); },
        [&](const Plan& smaller, const Plan& larger) {
          EXPECT_GE(larger.card.experts, smaller.card.experts);
          if (larger.cache_tokens() >= smaller.cache_tokens()) return;
          ++shrinks;
          EXPECT_EQ(larger.card.experts, model_.experts());
          EXPECT_GE(larger.cache_tokens(), 32768);
        });
  EXPECT_LE(shrinks, 1);
}

INSTANTIATE_TEST_SUITE_P(Seeds, PlannerProperty, ::testing::Range(0, 20));

}  // namespace
}  // namespace tacit
