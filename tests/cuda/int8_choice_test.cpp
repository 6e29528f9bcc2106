// Which products use the 8-bit tensor cores. The emulator's times mean nothing, so these give their
// own.

#include "backend/cuda/int8_choice.h"

#include <gmock/gmock.h>

#include "backend/cuda/int8_race.h"
#include "cuda/emulated_nccl.h"
#include "cuda/emulator/emulator.h"

namespace tacit::test {
namespace {

using cuda::GpuMatrix;
using cuda::Int8Choice;
using cuda::ProductTimes;

GpuMatrix gpu_matrix(WeightType type, const Shape& shape, MatrixUse use = MatrixUse::kProduct) {
  return {{.type = type, .shape = shape}, use, false};
}

// Returns the types that raced. Int8 is faster for all, but for Q5_K only just.
std::vector<WeightType> decide(Int8Choice& choice, const std::deque<GpuMatrix>& matrices,
                               int64_t most_rows, const Parallelism& parallelism = {}) {
  std::vector<WeightType> raced;
  choice.decide(matrices, most_rows, *parallelism.group, [&](WeightType type) {
    raced.push_back(type);
    return ProductTimes{.bf16 = 1, .int8 = type == WeightType::kQ5_K ? 0.95 : 0.6};
  });
  return raced;
}

TEST(Int8Choice, TakesTheWideTypesThatWinByAMargin) {
  using enum WeightType;
  const std::deque matrices{gpu_matrix(kQ8_0, {16, 2048}), gpu_matrix(kQ5_K, {16, 2048}),
                            gpu_matrix(kQ6_K, {16, 2048}), gpu_matrix(kQ4_K, {16, 1024}),
                            gpu_matrix(kMXFP4, {16, 2048}, MatrixUse::kFloatProduct)};
  const cuda::Weights& winner = matrices[0].weights;
  Int8Choice choice({});
  EXPECT_THAT(decide(choice, matrices, 256), ::testing::IsEmpty());
  EXPECT_FALSE(choice.has_type(winner));
  EXPECT_THAT(decide(choice, matrices, 2048), ::testing::ElementsAre(kQ8_0, kQ5_K));
  for (const GpuMatrix& matrix : matrices) {
    EXPECT_EQ(choice.suits(matrix.weights, 2048, 2048), matrix.type == kQ8_0);
  }
  EXPECT_FALSE(choice.suits(winner, 256, 2048));
  EXPECT_FALSE(choice.suits(winner, 2048, 512));

  for (const BackendOptions& options :
       {BackendOptions{.deterministic = true}, BackendOptions{.int8_prefill = Int8Prefill::kOff}}) {
    Int8Choice forbidden(options);
    EXPECT_THAT(decide(forbidden, matrices, 2048), ::testing::IsEmpty());
    EXPECT_FALSE(forbidden.has_type(winner));
  }
}

TEST(Int8Choice, LeavesNarrowExpertsAndThoseWithFewRowsInBf16) {
  const std::deque stacks{gpu_matrix(WeightType::kQ4_K, {256, 256, 6144}, MatrixUse::kExperts),
                          gpu_matrix(WeightType::kQ4_K, {256, 6144, 256}, MatrixUse::kExperts)};
  const GatedMlp experts{&stacks.front(), &stacks.front(), &stacks.back()};
  Int8Choice choice({});
  decide(choice, stacks, 8192);
  EXPECT_TRUE(choice.for_mlp(experts, 2048, 16384).in);
  EXPECT_FALSE(choice.for_mlp(experts, 2048, 16384).gated);
  EXPECT_FALSE(choice.for_mlp(experts, 512, 4096).in);
}

TEST(Int8Choice, EveryRankRacesATypeThatAnyHas) {
  on_emulated_cards(2, Experts::kSplit, [](const Parallelism& parallelism) {
    const std::deque matrices{gpu_matrix(WeightType::kQ8_0, {16, 2048 - 32 * parallelism.rank()})};
    Int8Choice choice({});
    EXPECT_THAT(decide(choice, matrices, 2048, parallelism),
                ::testing::ElementsAre(WeightType::kQ8_0));
  });
}

TEST(Int8Choice, ARaceRunsBothKernelsAndGivesEveryRankTheSameTimes) {
  on_emulated_cards(2, Experts::kSplit, [](const Parallelism& parallelism) {
    emulator::Card small = emulator::kSm120;
    small.multiprocessors = 8;
    emulator::use_card(small);
    cuda::Context context({}, [](const Op& /*held*/) {});
    cuda::RowOps row_ops(context);
    const Int8Choice choice({});
    cuda::Products products(context, row_ops, choice);
    emulator::take_activity();
    const ProductTimes times =
        race_int8(context, products, *parallelism.group, WeightType::kIQ4_NL, 32);

    int roundings = 0;
    int multiplications = 0;
    for (const emulator::KernelRun& kernel : emulator::take_activity().kernels) {
      roundings += kernel.name.ends_with("Rounding") ? 1 : 0;
      multiplications += kernel.multiplying_blocks > 0 ? 1 : 0;
    }
    EXPECT_GT(roundings, 0);
    EXPECT_EQ(multiplications, 2 * roundings);
    std::array both{times, times};
    parallelism.group->all_gather(std::as_writable_bytes(std::span(both)));
    EXPECT_EQ(both[0].bf16, both[1].bf16);
    EXPECT_EQ(both[0].int8, both[1].int8);
  });
}

}  // namespace
}  // namespace tacit::test
