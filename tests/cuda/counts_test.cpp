// What speed depends on, as far as the emulator can count it.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <numeric>

#include "backend/draft_chains.h"
#include "backend/harness.h"
#include "backend/self_test.h"
#include "cuda/emulator/emulator.h"
#include "cuda/random_model.h"
#include "models/draft_model.h"
#include "models/dry_steps.h"
#include "models/runner.h"

namespace tacit::test {
namespace {

using emulator::Activity;
using emulator::KernelRun;
using emulator::take_activity;

const BackendOptions kOnCard{.threads = 2, .isa = "sm_120"};

// One row for each sequence at `position`. Their pages interleave, from `first_page` on.
Step decode_step(int32_t sequences, int32_t position, int32_t first_page = 0) {
  Step step;
  for (int32_t sequence = 0; sequence < sequences; ++sequence) {
    std::vector<int32_t> pages;
    for (int32_t page = 0; page <= position / kPageSlots; ++page) {
      pages.push_back(first_page + page * sequences + sequence);
    }
    step.add_sequence(pages, std::array{position % 100 + sequence}, position);
    step.output_rows.push_back(sequence);
  }
  return step;
}

// Zeros are a valid row in every format.
void clear_cache(Backend& backend, int64_t slots) {
  backend.import_slots(0, std::vector<std::byte>(slots * backend.cache_bytes_per_slot()));
}

// Of the step alone, without the reading of its logits.
struct StepActivity {
  Activity calls;
  Activity work;
};

StepActivity observe(ModelRunner& runner, const Step& step) {
  take_activity();
  const Rows logits = runner.start(step);
  const Activity calls = take_activity();
  EXPECT_TRUE(std::isfinite(runner.backend().read_array(logits.data, 1)[0]));
  return {calls, take_activity()};
}

void expect_only_replays(const BackendOptions& options, int64_t host_functions) {
  constexpr int32_t kPages = 400;
  const RandomModel model(small_glm5_config());
  ModelRunner runner(model, create_tested_backend(options), {64, 8});
  runner.load(kPages);
  clear_cache(runner.backend(), int64_t{kPages} * kPageSlots);
  // Batches of several sizes, on both sides of the indexer's top-k, and on pages that move.
  for (const Step& step : {decode_step(1, 0), decode_step(3, 23, 50), decode_step(3, 24, 7),
                           decode_step(1, 5000, 80), decode_step(8, 300), decode_step(2, 9)}) {
    SCOPED_TRACE(::testing::Message() << step.rows() << " rows at " << step.positions[0]);
    const auto [calls, work] = observe(runner, step);
    EXPECT_EQ(calls.graph_launches, 1);
    EXPECT_EQ(calls.kernel_launches, 0);
    EXPECT_EQ(calls.captures, 0);
    EXPECT_EQ(calls.allocations, 0);
    EXPECT_EQ(calls.synchronisations, 0);
    EXPECT_LE(calls.copies, 1);  // of the step's tokens and page tables
    EXPECT_EQ(work.replayed_copies, 0);
    EXPECT_EQ(work.replayed_host_functions, host_functions);
  }
}

TEST(Counts, ADecodeStepIsOneReplayWhateverItsContext) {
  expect_only_replays(kOnCard, 0);
}

TEST(Counts, SoIsAHybridStepWhichCallsTheHostOnlyWhereThatReadsFromADisk) {
  BackendOptions hybrid = kOnCard;
  hybrid.residency.experts = {{.on_card = 0}};
  expect_only_replays(hybrid, 0);
  hybrid.residency.experts = {{.on_card = 0, .in_ram = {0, 3}}};
  expect_only_replays(hybrid, 2);
}

void expect_one_replay_and_one_wait(const BackendOptions& options) {
  constexpr int32_t kDrafts = 3;
  constexpr int32_t kPages = 40;
  const RandomModel model(small_glm5_config());
  ModelRunner runner(model, create_tested_backend(options), {16, 16});
  const auto layer = make_mtp_layer(model, runner, {kDrafts});
  runner.load(kPages);
  clear_cache(runner.backend(), int64_t{kPages} * kPageSlots);
  runner.run(decode_step(3, 95));

  // The second step starts before the host knows how far the first has come.
  Step roots = decode_step(3, 96);
  Chains chains{kDrafts};
  for (int32_t row = 0; row < roots.rows(); ++row)
    chains.sequences.push_back({.source = row, .end = 110});
  take_activity();
  runner.start_chains(roots, chains);
  roots.tokens = {drawn_token(0), drawn_token(1), drawn_token(2)};
  runner.start_chains(roots, chains);
  const Activity calls = take_activity();
  EXPECT_EQ(calls.graph_launches, 2);
  EXPECT_EQ(calls.kernel_launches, 0);
  EXPECT_EQ(calls.captures, 0);
  EXPECT_EQ(calls.allocations, 0);
  EXPECT_EQ(calls.synchronisations, 0);
  EXPECT_LE(calls.copies, 2 * 2);  // of each step's roots, and of its tokens
  for (int step = 0; step < 2; ++step) {
    EXPECT_GE(std::ranges::min(runner.backend().draft_chains()->finish().sampled), 0);
    const Activity work = take_activity();
    EXPECT_EQ(work.synchronisations, 1);
    // A simulated rank fills in the others' logits after each pass, and then their tokens.
    EXPECT_EQ(work.replayed_copies, options.parallelism.ranks() > 1 ? kDrafts + 2 : 0);
  }
}

TEST(Counts, AStepWithThreeMtpDraftsIsOneReplayAndOneWait) {
  expect_one_replay_and_one_wait(kOnCard);

  BackendOptions hybrid = kOnCard;
  hybrid.residency.experts = {{.on_card = 0}};
  expect_one_replay_and_one_wait(hybrid);

  BackendOptions one_rank = kOnCard;
  one_rank.parallelism.group = make_simulated_rank(0, 2);
  expect_one_replay_and_one_wait(one_rank);
}

TEST(Counts, OnlyALongPrefillStreamsExpertsThroughTheCard) {
  BackendOptions hybrid = kOnCard;
  hybrid.residency.experts = {{.on_card = 0}};
  const RandomModel model(small_glm5_config());
  ModelRunner runner(model, create_tested_backend(hybrid), {320, 20});
  runner.load(20);
  const auto bytes_to_card = [&](int32_t sequences) {
    Step step;
    for (int32_t page = 0; page < sequences; ++page) {
      std::vector<TokenId> tokens(kPageSlots);
      std::iota(tokens.begin(), tokens.end(), page * 10);
      step.add_sequence(std::array{page}, tokens, 0);
    }
    step.output_rows = {0};
    const auto [calls, work] = observe(runner, step);
    return calls.uploaded_bytes + work.uploaded_bytes;
  };
  // The last layer takes the output row alone, which leaves one of the two layers of experts.
  EXPECT_GE(bytes_to_card(20), model.expert_bytes() / 2);
  EXPECT_LT(bytes_to_card(1), model.expert_bytes() / 20);
}

TEST(Counts, AGlm5LayerTakesFewLaunchesAndReadsItsWeightsOnce) {
  constexpr int64_t kMostLaunches = 19;  // with the embedding and the output
  constexpr int32_t kPosition = 2100;    // past the indexer's top-k
  constexpr int32_t kPages = kPosition / kPageSlots + 1;
  const RandomModel model(glm5_config(1, 10, 256));
  ModelRunner runner(model, create_tested_backend(kOnCard), {1, 1});
  runner.load(kPages);
  clear_cache(runner.backend(), int64_t{kPages} * kPageSlots);

  const std::vector<KernelRun> kernels = observe(runner, decode_step(1, kPosition)).work.kernels;
  int64_t bytes = 0;
  std::string listing;
  for (const KernelRun& kernel : kernels) {
    bytes += kernel.weight_bytes;
    listing += "\n" + kernel.name + ": " + std::to_string(kernel.weight_bytes) + " bytes";
  }
  std::cout << kernels.size() << " launches read " << bytes << " bytes, for "
            << model.active_quantised_bytes() << " of active weights\n";
  EXPECT_LE(std::ssize(kernels), kMostLaunches) << listing;
  EXPECT_GE(bytes, model.active_quantised_bytes()) << listing;
  EXPECT_LE(bytes, 1.1 * model.active_quantised_bytes()) << listing;
}

// Each has one layer of either kind, the embedding and the output.
TEST(Counts, ARecurrentModelsDecodeStepIsOneReplayOfFewLaunches) {
  for (const auto& [config, most] : {std::pair(qwen35_config(), 27), {glm53_flash_config(), 43}}) {
    const RandomModel model(config);
    ModelRunner runner(model, create_tested_backend(kOnCard), {1, 1});
    runner.load(2);
    const auto [calls, work] = observe(runner, decode_step(1, 0));
    std::string listing;
    for (const KernelRun& kernel : work.kernels) listing += "\n" + kernel.name;
    std::cout << work.kernels.size() << " launches\n";
    EXPECT_LE(std::ssize(work.kernels), most) << listing;
    EXPECT_EQ(calls.graph_launches, 1);
    EXPECT_EQ(calls.kernel_launches, 0);
    EXPECT_LE(calls.copies, 1);
  }
}

// A simulated rank enqueues the same kernels as a real one, and its sums are instructions in them.
TEST(Counts, AGlm5LayerOnOneOfEightCardsTakesFewLaunchesWithItsSums) {
  constexpr int32_t kPages = 200;  // the graph serves any position in them, past the top-k too
  ModelConfig config = glm5_config(3, 8, 256);
  config.latent_attention->indexer->layer_selects = {true, false, false};
  BackendOptions options = kOnCard;
  options.parallelism.group = make_simulated_rank(0, 8);
  ModelRunner runner(RandomModel(config), create_tested_backend(options), {1, 1});
  runner.load(kPages);

  // The second layer runs from the first one's last kernel to its own.
  std::vector<std::string> layer;
  int layers_ended = 0;
  for (const KernelRun& kernel : observe(runner, decode_step(1, 0)).work.kernels) {
    if (layers_ended == 1) layer.push_back(kernel.name);
    layers_ended += kernel.name.ends_with("ExpertSum") ? 1 : 0;
  }
  std::cout << layer.size() << " launches\n";
  EXPECT_EQ(layers_ended, 3);
  EXPECT_LE(layer.size(), 11) << ::testing::PrintToString(layer);
}

// As `tacit plan` counts them. A layer with an indexer, one without, and the MTP layer.
TEST(Counts, TheEstimateHasTheLaunchesAndBytesOfGlm5OnOneOfEightCards) {
  constexpr int32_t kPages = 200;
  constexpr int32_t kDrafts = 1;
  ModelConfig config = glm5_config(2, 8, 256);
  config.latent_attention->indexer->layer_selects = {true, false};
  const RandomModel model(config);
  BackendOptions options = kOnCard;
  options.parallelism.group = make_simulated_rank(0, 8);
  options.longest_context = kPages * kPageSlots;
  const StepLimits limits{32, 32};
  ModelRunner runner(model, create_tested_backend(options), limits);
  const auto layer = make_mtp_layer(model, runner, {kDrafts});
  runner.load(kPages);
  clear_cache(runner.backend(), int64_t{kPages} * kPageSlots);
  DrySteps dry(model, options, /*is_gpu=*/true, limits);

  // Returns the estimate's bytes over those that the kernels read of the weights.
  const auto expect_launches = [](const std::vector<TalliedOp>& ops) {
    const std::vector<KernelRun> kernels = take_activity().kernels;
    int64_t launches = 0;
    double estimated_bytes = 0;
    for (const TalliedOp& op : ops) {
      launches += op.launches;
      estimated_bytes += op.work.bytes;
    }
    double bytes = 0;
    std::string listing;
    for (const KernelRun& kernel : kernels) {
      bytes += static_cast<double>(kernel.weight_bytes);
      listing += "\n" + kernel.name;
    }
    EXPECT_EQ(launches, std::ssize(kernels)) << listing;
    return estimated_bytes / bytes;
  };

  take_activity();
  runner.start_chains(decode_step(1, 1), {kDrafts, {{.end = kPageSlots}}});
  runner.backend().draft_chains()->finish();
  expect_launches(dry.chains(1, 1, kDrafts));
  for (const int32_t sequences : {1, 32}) {
    SCOPED_TRACE(::testing::Message() << sequences << " sequences");
    TokenDrawer& drawer = *runner.backend().token_drawer();
    drawer.start(runner.start(decode_step(sequences, 0), /*read=*/Range{}),
                 std::vector(sequences, Draw{.temperature = 1}));
    drawer.finish();
    const double share_of_bytes = expect_launches(dry.decode(sequences, 0));
    if (sequences == 1) {
      EXPECT_NEAR(share_of_bytes, 1, 0.02);
    }
  }
}

TEST(Counts, TheSelfTestRunsEachFusedProductAndInt8) {
  BackendOptions options = kOnCard;
  options.int8_prefill = Int8Prefill::kOn;
  take_activity();
  self_test(*create_tested_backend(options));
  const std::vector<KernelRun> kernels = take_activity().kernels;
  for (const char* name : {"StagingProduct", "MergingProduct", "RoutingProduct", "Rounding"}) {
    EXPECT_TRUE(std::ranges::any_of(kernels, [&](const KernelRun& kernel) {
      return kernel.name.ends_with(name);
    })) << name;
  }
}

TEST(Counts, ALowBitProductReadsItsStoredBytesOnce) {
  for (const WeightType type :
       {WeightType::kIQ1_S, WeightType::kIQ2_XXS, WeightType::kIQ3_S, WeightType::kIQ4_XS,
        WeightType::kQ2_K, WeightType::kQ3_K, WeightType::kINT4, WeightType::kMXFP4}) {
    Bench bench(kOnCard);
    const Matrix* weights = bench.matrix(type, {32, 512});
    bench->load(0, {});
    const Rows in = bench.rows(1, 512);
    const Rows out = bench.rows(1, 32);
    take_activity();
    bench->project(in, {weights, out});
    bench.results(out);
    EXPECT_EQ(take_activity().kernels.back().weight_bytes, stored_bytes(type, 32 * 512))
        << block_layout(type).name;
  }
}

TEST(Counts, ANarrowPartOfLowBitExpertsIsNotPadded) {
  Bench bench(kOnCard);
  const int64_t before = bench->weight_bytes();
  bench.matrix(WeightType::kINT4, {4, 64, 64}, MatrixUse::kExperts);
  EXPECT_EQ(bench->weight_bytes() - before, stored_bytes(WeightType::kINT4, int64_t{4} * 64 * 64));
}

TEST(Counts, AttentionFillsTheCardAtEightHeadsAndALongContext) {
  constexpr int64_t kHeads = 8;
  Bench bench(kOnCard);
  const Sequences sequences({{32'767, 1}});
  const LatentAttention attention{bench->declare_cache_stream(1, 576),
                                  bench.matrix(WeightType::kQ8_0, {kHeads, 512, 192}),
                                  bench.matrix(WeightType::kQ8_0, {kHeads, 256, 512}), 1 / 16.0F};
  bench->load(sequences.pool_slots(), {});
  clear_cache(*bench, sequences.pool_slots());
  const Rows queries = bench.rows(1, kHeads * 256);
  const Rows out = bench.rows(1, kHeads * 256);
  take_activity();
  bench->begin_step(sequences.added());
  bench->enqueue(op::Mla{queries, attention, out});
  EXPECT_EQ(bench.results(out), std::vector<float>(kHeads * 256));

  // Attention is what uses the tensor cores without reading weights.
  int64_t blocks = 0;
  for (const KernelRun& kernel : take_activity().kernels) {
    if (kernel.weight_bytes == 0) blocks = std::max(blocks, kernel.multiplying_blocks);
  }
  std::cout << blocks << " blocks attend\n";
  EXPECT_GE(blocks, emulator::kSm120.multiprocessors);
}

}  // namespace
}  // namespace tacit::test
