// Steps whose rows several emulated cards share out.

#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "backend/cuda/row_exchange.h"
#include "backend/harness.h"
#include "backend/profiler.h"
#include "checkpoint/checkpoint.h"
#include "cuda/emulated_nccl.h"
#include "cuda/emulator/emulator.h"
#include "cuda/random_model.h"
#include "models/goldens.h"
#include "models/rank_runs.h"
#include "models/split_steps.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

constexpr const char* kSplitModel = "models/glm5-tiny/split";

const BackendOptions kInFloat32{.precision = Precision::kFloat32, .threads = 1};

std::unique_ptr<Backend> splitting_card(const Parallelism& parallelism,
                                        BackendOptions options = {}) {
  options.threads = 1;
  options.isa = "sm_120";
  options.parallelism = splitting_rows(parallelism);
  if (parallelism.all_reduce == AllReduceKind::kAuto) {
    options.parallelism.all_reduce = AllReduceKind::kNccl;
  }
  return create_tested_backend(options);
}

// The case is longer than the indexer's top-k. Steps of so few rows would otherwise be replayed.
void expect_split_golden(const char* model, int ranks, Experts experts,
                         const BackendOptions& options) {
  constexpr int32_t kChunk = 37;
  const Checkpoint checkpoint = Checkpoint::open(data_path(model));
  const Case golden = read_cases(data_path(model))[2];
  on_emulated_cards(ranks, experts, [&](const Parallelism& parallelism) {
    emulator::take_activity();
    const std::vector<double> errors =
        sorted_errors({golden}, run_in_chunks(checkpoint, splitting_card(parallelism, options),
                                              {golden.tokens}, kChunk, Launching::kOpByOp));
    if (options.precision == Precision::kFloat32) {
      EXPECT_LT(errors.back(), 1e-3) << model << " on " << ranks;
    } else {
      EXPECT_LT(errors[errors.size() / 2], 0.3) << model << " on " << ranks;
    }
    // The link check gathers twice.
    const auto gathers = std::ranges::count_if(
        emulator::take_activity().kernels,
        [](const auto& kernel) { return kernel.name.ends_with("GatheredRows"); });
    EXPECT_EQ(gathers > 2, ranks > 1);
  });
}

TEST(SplitRows, GiveTheGoldensOnOneTwoFourAndEightCards) {
  for (const int ranks : {1, 2, 4, 8}) {
    expect_split_golden(kSplitModel, ranks, ranks == 4 ? Experts::kSplit : Experts::kWhole, {});
    expect_split_golden(kSplitModel, ranks, ranks == 4 ? Experts::kWhole : Experts::kSplit,
                        kInFloat32);
  }
}

TEST(SplitRows, GiveTheGoldensWithSharedSelectionsAnFp8CacheOrOffload) {
  expect_split_golden("models/glm52-tiny/model-bf16.gguf", 2, Experts::kSplit, kInFloat32);
  expect_split_golden(kSplitModel, 2, Experts::kWhole, {.cache_type = CacheType::kFp8});
  BackendOptions hybrid = kInFloat32;
  hybrid.residency = {.experts = {{.on_card = 2}}, .pinned_kv_tensors = {0, 1}};
  expect_split_golden(kSplitModel, 2, Experts::kWhole, hybrid);
}

TEST(SplitRows, GiveTheGoldensOfTheOtherFamiliesWithMla) {
  for (const char* model : {"models/deepseek3-fp8/hf", "models/deepseek32-nvfp4/hf",
                            "models/kimi-int4/hf", "models/glm47-flash/hf"}) {
    expect_split_golden(model, 3, Experts::kWhole, kInFloat32);
  }
}

TEST(SplitRows, MixedStepsAndTheMtpLayerGiveWhatTheyDoOnOneCpu) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kSplitModel));
  const std::vector<float> mixed = run_mixed_steps(checkpoint, create_backend(kInFloat32));
  const std::vector<float> guessed =
      guess_twice(checkpoint, create_backend(kInFloat32), Drafts::kByMtp);
  for (const int ranks : {2, 3}) {
    on_emulated_cards(ranks, Experts::kBalanced, [&](const Parallelism& parallelism) {
      const auto card = [&] { return splitting_card(parallelism, kInFloat32); };
      EXPECT_LT(largest_difference(run_mixed_steps(checkpoint, card()), mixed), 1e-3);
      EXPECT_LT(largest_difference(guess_twice(checkpoint, card(), Drafts::kByMtp), guessed), 1e-3);
    });
  }
}

// The first of the mixed steps has 37 rows, and the second 64.
TEST(SplitRows, StepsOnEitherSideOfTheOverlapsThresholdFollowEachOther) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kSplitModel));
  const std::vector<float> mixed = run_mixed_steps(checkpoint, create_backend(kInFloat32));
  on_emulated_cards(4, Experts::kWhole, [&](Parallelism parallelism) {
    parallelism.least_overlapped_rows = 40;
    const std::vector<float> got =
        run_mixed_steps(checkpoint, splitting_card(parallelism, kInFloat32));
    EXPECT_LT(largest_difference(got, mixed), 1e-3);
  });
}

// At this width, the sum and the norm share a kernel, and a gather writes the matmuls' BF16 input.
ModelConfig wide_config() {
  ModelConfig config = small_glm5_config();
  config.hidden = 512;
  config.experts->used = config.experts->count;  // so that rounding flips no choice
  config.latent_attention->indexer.reset();
  return config;
}

TEST(SplitRows, WideQuantisedLayersMatchTheCpu) {
  const RandomModel model(wide_config());
  const std::vector<float> expected =
      guess_twice(model, create_backend(kInFloat32), Drafts::kByMtp);
  on_emulated_cards(2, Experts::kWhole, [&](const Parallelism& parallelism) {
    const std::vector<float> got = guess_twice(model, splitting_card(parallelism), Drafts::kByMtp);
    EXPECT_LT(relative_errors(got, expected).typical, 4 * kBf16WeightError);
  });
}

// The peer all-reduce sums the last feed-forward and the guesses, between NCCL's exchanges of rows.
TEST(SplitRows, ALateRankChangesNoBitBesideThePeerAllReduce) {
  const RandomModel model(wide_config());
  const std::vector<float> expected =
      guess_twice(model, create_backend(kInFloat32), Drafts::kByMtp);
  on_emulated_cards(2, Experts::kWhole, [&](Parallelism parallelism) {
    parallelism.all_reduce = AllReduceKind::kTwoShot;
    const auto run = [&] {
      return guess_twice(model, splitting_card(parallelism), Drafts::kByMtp);
    };
    const std::vector<float> punctual = run();
    EXPECT_LT(relative_errors(punctual, expected).typical, 4 * kBf16WeightError);
    emulated_nccl().fault = [turn = parallelism.rank()](const NcclCall& /*call*/) mutable {
      if (++turn % 2 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      return NcclFault::kNone;
    };
    EXPECT_TRUE(run() == punctual);
  });
}

Step prompt_step(int32_t rows) {
  Step step{.output_rows = {rows - 1}};
  step.add_sequence(std::array{0, 1}, Tokens(rows, 7), 0);
  return step;
}

// tests/models/split_rows_test.cpp adds those bytes up for GLM-5.
TEST(SplitRows, NcclCarriesTheBytesThatTheOpsDeclare) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kSplitModel));
  on_emulated_cards(8, Experts::kWhole, [&](const Parallelism& parallelism) {
    ModelRunner runner(checkpoint, splitting_card(parallelism), {32, 1});
    runner.load(2);
    take_nccl_calls();
    Profiler profiler(runner.backend());
    const Step step = prompt_step(32);
    runner.run(step, profiler);

    std::vector<double> declared;
    for (const OpEvent& event : profiler.events()) {
      if (!is_collective(event.kind)) continue;
      declared.push_back(event.work.bytes / (event.kind == OpKind::kHalfAllReduce ? 2 : 1));
    }
    std::vector<double> carried;
    for (const NcclCall& call : take_nccl_calls())
      carried.push_back(static_cast<double>(call.bytes));
    EXPECT_GT(carried.size(), 3 * checkpoint.config().layers.size());
    // The last is for the logits, whose uneven shares are padded.
    carried.pop_back();
    declared.pop_back();
    EXPECT_EQ(carried, declared);
  });
}

// The profiler joins each exchange at once. Otherwise the wire is randomly early or late.
TEST(SplitRows, TheOrderOfTheTwoStreamsChangesNoBit) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kSplitModel));
  on_emulated_cards(3, Experts::kWhole, [&](const Parallelism& parallelism) {
    ModelRunner runner(checkpoint, splitting_card(parallelism), {32, 1});
    EXPECT_TRUE(runner.overlaps_exchanges());
    runner.load(2);
    Step step = prompt_step(31);
    std::iota(step.tokens.begin(), step.tokens.end(), 7);
    Profiler profiler(runner.backend());
    const std::span logits = runner.run(step, profiler);
    const std::vector in_turn(logits.begin(), logits.end());
    for (int order = 0; order < 6; ++order) {
      EXPECT_TRUE(std::ranges::equal(runner.run(step), in_turn));
    }
  });
}

TEST(SplitRows, ARankThatDiesBetweenAStartAndItsJoinEndsTheOthers) {
  constexpr int kDied = 9;
  const Checkpoint checkpoint = Checkpoint::open(data_path(kSplitModel));
  ::testing::internal::CaptureStderr();
  const std::vector<int> statuses =
      statuses_on_emulated_cards(3, Experts::kWhole, [&](Parallelism parallelism) {
        parallelism.collective_timeout = std::chrono::seconds(3);
        ModelRunner runner(checkpoint, splitting_card(parallelism), {32, 1});
        runner.load(2);
        emulated_nccl().fault = [&, calls = 0](const NcclCall& /*call*/) mutable {
          if (parallelism.rank() == 1 && ++calls == 8) _exit(kDied);
          return NcclFault::kNone;
        };
        runner.run(prompt_step(32));
      });
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("have hung"));
  EXPECT_THAT(statuses, ::testing::ElementsAre(EXIT_FAILURE, kDied, EXIT_FAILURE));
}

TEST(SplitRows, WholeAttentionWeightsAddNoScratchButTheExchanges) {
  constexpr int64_t kRows = 64;
  ModelConfig config = wide_config();
  config.heads = 32;
  const RandomModel model(config);
  const auto scratch_of = [&](const Parallelism& parallelism) {
    const ModelRunner runner(
        model, create_tested_backend({.threads = 1, .isa = "sm_120", .parallelism = parallelism}),
        {kRows, 1});
    return runner.backend().working_bytes(kRows);
  };
  const Parallelism by_heads{.group = make_detached_rank(0, 8)};
  EXPECT_EQ(scratch_of(splitting_rows(by_heads)) - scratch_of(by_heads),
            kRows * config.hidden * cuda::RowExchange::kBytesPerValue);
}

TEST(SplitRows, LeaveDecodeAsItIs) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kSplitModel));
  const auto decode = [&](bool split) {
    BackendOptions options{.threads = 1, .isa = "sm_120"};
    options.parallelism.group = make_simulated_rank(0, 2);
    if (split) options.parallelism = splitting_rows(options.parallelism);
    ModelRunner runner(checkpoint, create_tested_backend(options), {32, 1});
    runner.load(2);
    emulator::take_activity();
    const std::span logits = runner.run(prompt_step(1));
    const emulator::Activity activity = emulator::take_activity();
    EXPECT_EQ(activity.graph_launches, 1);
    std::vector<std::pair<std::string, int64_t>> kernels;
    kernels.reserve(activity.kernels.size());
    for (const auto& kernel : activity.kernels)
      kernels.emplace_back(kernel.name, kernel.weight_bytes);
    return std::pair(kernels, std::vector(logits.begin(), logits.end()));
  };
  EXPECT_TRUE(decode(true) == decode(false));
}

TEST(SplitRows, ARankCanRunAloneOnTheCardAsOnTheCpu) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kSplitModel));
  BackendOptions options = kInFloat32;
  options.parallelism = splitting_rows({.group = make_simulated_rank(1, 3)});
  const std::vector<float> on_card =
      run_mixed_steps(checkpoint, splitting_card(options.parallelism, options));
  EXPECT_LT(largest_difference(on_card, run_mixed_steps(checkpoint, create_backend(options))),
            1e-3);
}

// The check's 11 rows cross as 12.
TEST(SplitRows, AWrongExchangeStopsTheStart) {
  const Checkpoint checkpoint = Checkpoint::open(data_path(kSplitModel));
  on_emulated_cards(2, Experts::kWhole, [&](const Parallelism& parallelism) {
    constexpr size_t kGatheredBytes = size_t{12} * 1030 * sizeof(float);
    emulated_nccl().fault = [](const NcclCall& call) {
      return call.bytes == kGatheredBytes ? NcclFault::kWrong : NcclFault::kNone;
    };
    ModelRunner runner(checkpoint, splitting_card(parallelism), {32, 1});
    EXPECT_THAT([&] { runner.load(2); }, fails_with("--prefill-context-parallel off"));
  });
}

}  // namespace
}  // namespace tacit::test
