// Products on the 8-bit tensor cores, against the reference ops when they round their inputs.

#include <array>
#include <cmath>

#include "backend/harness.h"

namespace tacit::test {
namespace {

constexpr int64_t kLeastInt8Rows = 257;

// The inputs' sums, which the minimums of Q4_K and Q5_K multiply, have 16 bits.
constexpr double kInt8SumError = 0x1p-16;

// Such an error e tips a share e / step of a second product's inputs to the next step, and so gives
// the root of e * step, where a step is 0.019.
constexpr double kTippingError = 6e-4;

BackendOptions in_int8(BackendOptions options) {
  options.int8_prefill = Int8Prefill::kOn;
  return options;
}

double error_from_rounded(const BackendOptions& options, const Scenario& scenario) {
  const BackendOptions reference{.precision = options.precision, .threads = 1, .isa = "reference"};
  return relative_errors(run(in_int8(options), scenario), run(reference, scenario)).typical;
}

Scenario plain_product(WeightType type, int64_t rows, const Shape& shape) {
  return [=](Bench& bench) {
    const Matrix* weights = bench.matrix(type, shape);
    bench->load(0, {});
    const Rows out = bench.rows(rows, weights->outputs);
    bench->project(bench.rows(rows, weights->inputs), {weights, out});
    return bench.results(out);
  };
}

// Expert 0 has three whole blocks and more, 1 and 2 have over half a block more than one, 3 has one
// row and 4 has none.
Scenario routed_experts(WeightType gate_type, WeightType down_type) {
  return [=](Bench& bench) {
    constexpr int64_t kRows = 300;
    const auto stack = [&](WeightType type, int64_t outputs) {
      return bench.matrix(type, {5, outputs, 256}, MatrixUse::kExperts, {1, 0.5F, 2, 1.5F, 1});
    };
    const GatedMlp experts{stack(gate_type, 256), stack(gate_type, 256), stack(down_type, 40)};
    bench->load(0, {});
    std::vector<int32_t> chosen;
    for (int32_t row = 0; row < kRows; ++row) {
      chosen.insert(chosen.end(), {row == 7 ? 3 : 1 + row % 2, 0});
    }
    const Routing routing{bench.array(chosen), bench.array(std::vector(2 * kRows, 0.5F)), 2};
    const op::StartExperts started{bench.rows(kRows, 256), experts, routing};
    const Rows sum = bench.rows(kRows, 40);
    bench->enqueue(started);
    bench->enqueue(op::JoinExperts{started, sum});
    return bench.results(sum);
  };
}

// Three spans of inputs are split among blocks, and the last is ragged where the type allows. The
// card keeps the scales of Q4_0 in BF16.
TEST_P(OpTest, Int8ProductsOfEveryTypeMatchTheRoundedReference) {
  using enum WeightType;
  for (const WeightType type : {kQ8_0, kQ4_K, kQ5_K, kQ4_0, kINT4, kMXFP4, kIQ4_NL, kIQ4_XS}) {
    const int64_t inputs = block_layout(type).values == 32 ? 608 : 768;
    EXPECT_LT(error_from_rounded(options(), plain_product(type, 261, {21, inputs})),
              type == kQ4_0 ? kBf16Error : kInt8SumError)
        << block_layout(type).name;
  }
}

// One block takes several spans only where there are too many blocks to split them, or too few
// inputs.
TEST_P(OpTest, Int8ProductsMatchTheRoundedReferenceWithoutSplits) {
  for (const int64_t inputs : {32, 416}) {
    EXPECT_LT(error_from_rounded(options(), plain_product(WeightType::kQ8_0, 289, {275, inputs})),
              kInt8SumError)
        << inputs;
  }
  const Scenario one_wide_expert = [](Bench& bench) {
    const auto stack = [&](WeightType type, int64_t outputs, int64_t inputs) {
      return bench.matrix(type, {1, outputs, inputs}, MatrixUse::kExperts);
    };
    const GatedMlp expert{stack(WeightType::kQ4_K, 32, 1024), stack(WeightType::kQ4_K, 32, 1024),
                          stack(WeightType::kQ8_0, 16, 32)};
    bench->load(0, {});
    const Routing routing{bench.array(std::vector<int32_t>(kLeastInt8Rows)),
                          bench.array(std::vector(kLeastInt8Rows, 1.0F)), 1};
    const op::StartExperts started{bench.rows(kLeastInt8Rows, 1024), expert, routing};
    const Rows sum = bench.rows(kLeastInt8Rows, 16);
    bench->enqueue(started);
    bench->enqueue(op::JoinExperts{started, sum});
    return bench.results(sum);
  };
  EXPECT_LT(error_from_rounded(options(), one_wide_expert), kTippingError);
}

// The router's product among them stays in float32.
TEST_P(OpTest, Int8ProjectionsShareAnInputAndAddBiasesAndSums) {
  const Scenario scenario = [](Bench& bench) {
    using enum WeightType;
    const std::array matrices{bench.matrix(kQ8_0, {35, 256}), bench.matrix(kQ8_0, {8, 256}),
                              bench.matrix(kQ8_0, {5, 256}, MatrixUse::kFloatProduct),
                              bench.matrix(kQ4_K, {48, 256}, MatrixUse::kProduct, {0.5F})};
    bench->load(0, {});
    const Rows out = bench.rows(kLeastInt8Rows, 96);
    const std::array projections{Projection{matrices[0], out.columns(0, 35), bench.vector(35)},
                                 Projection{matrices[1], out.columns(35, 8), {}, true},
                                 Projection{matrices[2], out.columns(43, 5)},
                                 Projection{matrices[3], out.columns(48, 48), {}, true}};
    bench->enqueue(op::Linear{bench.rows(kLeastInt8Rows, 256), projections});
    return bench.results(out);
  };
  EXPECT_LT(error_from_rounded(options(), scenario), kInt8SumError);
}

TEST_P(OpTest, AnInt8FeedForwardMatchesTheRoundedReference) {
  const Scenario scenario = [](Bench& bench) {
    const GatedMlp mlp{bench.matrix(WeightType::kQ5_K, {96, 512}),
                       bench.matrix(WeightType::kQ5_K, {96, 512}),
                       bench.matrix(WeightType::kQ8_0, {50, 96}), 1.5F};
    bench->load(0, {});
    const Rows sum = bench.rows(kLeastInt8Rows, 50);
    bench->enqueue(
        op::FeedForward{bench.rows(kLeastInt8Rows, 512), mlp, sum, bench.rows(kLeastInt8Rows, 1)});
    return bench.results(sum);
  };
  EXPECT_LT(error_from_rounded(options(), scenario), kTippingError);
}

TEST_P(OpTest, Int8ExpertsMatchTheRoundedReference) {
  if (GetParam().precision == Precision::kFloat32) GTEST_SKIP() << "nothing is rounded";
  EXPECT_LT(error_from_rounded(options(), routed_experts(WeightType::kQ4_K, WeightType::kQ5_K)),
            kTippingError);
}

// The two products then need groups of different sizes.
TEST_P(OpTest, ExpertsMayHaveOneProductInInt8AndOneInBf16) {
  if (GetParam().precision == Precision::kFloat32) GTEST_SKIP() << "nothing is rounded";
  for (const Scenario& scenario : {routed_experts(WeightType::kQ4_K, WeightType::kQ6_K),
                                   routed_experts(WeightType::kQ6_K, WeightType::kQ8_0)}) {
    const std::vector<float> exact = run(kReference, scenario);
    EXPECT_LT(relative_errors(run(in_int8(options()), scenario), exact).typical,
              relative_errors(run({.isa = "reference"}, scenario), exact).typical);
  }
}

TEST_P(OpTest, Int8RoundingKeepsZerosAndANanToTheirRows) {
  Bench bench(in_int8(options()));
  const Matrix* weights = bench.matrix(WeightType::kQ4_K, {4, 256});
  bench->load(0, {});
  std::vector<float> values(kLeastInt8Rows * 256);
  values[256 + 77] = NAN;
  const Rows out = bench.rows(kLeastInt8Rows, 4);
  bench->project(bench.rows_of(values, 256), {weights, out});
  const std::vector<float> results = bench.results(out);
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(i / 4 == 1 ? std::isnan(results[i]) : results[i] == 0) << i;
  }
}

TEST_P(OpTest, Int8LeavesDecodeStepsAndDeterministicOnesAlone) {
  const Scenario decode = plain_product(WeightType::kQ8_0, kLeastInt8Rows - 1, {16, 256});
  const Scenario prefill = plain_product(WeightType::kQ8_0, kLeastInt8Rows, {16, 256});
  EXPECT_EQ(run(in_int8(options()), decode), run(options(), decode));
  EXPECT_EQ(run(in_int8(deterministic()), prefill), run(deterministic(), prefill));
}

}  // namespace
}  // namespace tacit::test
