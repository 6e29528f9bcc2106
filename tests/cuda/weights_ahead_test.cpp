#include "backend/cuda/weights_ahead.h"

#include <gmock/gmock.h>

#include <array>
#include <vector>

#include "backend/cuda/gpu_matrix.h"
#include "backend/harness.h"
#include "cuda/emulated_nccl.h"
#include "cuda/emulator/emulator.h"
#include "cuda/random_model.h"
#include "models/runner.h"

namespace tacit::test {
namespace {

// What a sum's kernel fetched, and what the kernels up to the next sum read.
struct BytesAfterSum {
  int64_t fetched = 0;
  int64_t read = 0;
};

std::vector<BytesAfterSum> decode_one_token(const ModelConfig& config, Parallelism parallelism) {
  constexpr int64_t kSectorBytes = 32;
  parallelism.all_reduce = AllReduceKind::kOneShot;
  ModelRunner runner(
      RandomModel(config),
      create_tested_backend({.threads = 1, .isa = "sm_120", .parallelism = parallelism}), {1, 1});
  runner.load(1);
  Step step{.output_rows = {0}};
  step.add_sequence(std::array{0}, std::array{7}, 0);
  emulator::take_activity();
  runner.run(step);

  std::vector<BytesAfterSum> sums;
  for (const emulator::KernelRun& kernel : emulator::take_activity().kernels) {
    if (kernel.peer_bytes > 0) sums.push_back({.fetched = kernel.prefetches * kSectorBytes});
    if (!sums.empty()) sums.back().read += kernel.weight_bytes;
  }
  return sums;
}

TEST(WeightsAhead, APeerSumFetchesJustTheWeightsThatTheNextSublayerReads) {
  ModelConfig config = small_glm5_config();
  config.hidden = cuda::ResidualNorm::kLeastWidth;
  config.latent_attention->indexer.reset();
  config.layers = stack_layers(2, MixerKind::kLatentAttention);
  on_emulated_cards(2, Experts::kSplit, [&](const Parallelism& parallelism) {
    const std::vector<BytesAfterSum> sums = decode_one_token(config, parallelism);
    ASSERT_EQ(sums.size(), 4);
    // The last layer gathers its output rows between a sum and its norm, in another kernel.
    for (const BytesAfterSum& sum : std::span(sums).first(2)) {
      EXPECT_GT(sum.fetched, 0);
      EXPECT_EQ(sum.fetched, sum.read);
    }
  });
}

TEST(WeightsAhead, AreNoMoreThanTheWaitAndTheCacheAllow) {
  const cuda::GpuMatrix matrix(RandomModel(small_glm5_config()).tensor("ffn_up.weight", {64, 256}),
                               MatrixUse::kProduct, /*float32=*/false);
  const int64_t each = matrix.weights.matrix_bytes;
  const float norm_weight = 1;
  cuda::WeightsAhead ahead;
  for (int pass = 0; pass < 2; ++pass) {
    ahead.note(op::AllReduce{});
    ahead.note(op::RmsNorm{.weight = {&norm_weight, 1}});
    ahead.note(op::FeedForward{.mlp = {&matrix, &matrix, &matrix}});
  }
  const auto fetched = [&] {
    std::vector<int64_t> sizes;
    for (const auto& piece : ahead.after(&norm_weight).pieces) {
      if (piece.bytes > 0) sizes.push_back(piece.bytes);
    }
    return sizes;
  };
  EXPECT_THAT(fetched(), ::testing::IsEmpty());

  cuda::Card card{.l2_bytes = 1 << 20, .bytes_a_second = static_cast<double>(each)};
  ahead.set_wait(card, 1.5);
  EXPECT_THAT(fetched(), ::testing::ElementsAre(each, each / 2));
  ahead.set_wait(card, 100);
  EXPECT_THAT(fetched(), ::testing::ElementsAre(each, each, each));
  card.l2_bytes = 3000;
  ahead.set_wait(card, 100);
  EXPECT_THAT(fetched(), ::testing::ElementsAre(1000));
}

}  // namespace
}  // namespace tacit::test
