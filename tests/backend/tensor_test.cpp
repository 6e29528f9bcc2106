// Tensors whose rows are assembled on reading, or whose matrices have a factor each.

#include <array>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>

#include "backend/harness.h"

namespace tacit::test {
namespace {

constexpr int64_t kWidth = 40;
constexpr int64_t kExperts = 3;
constexpr std::array<float, kExperts> kScales{0.5F, 4, 0.125F};

class CopiedRows final : public RowSource {
 public:
  explicit CopiedRows(std::vector<float> values) : values_(std::move(values)) {}

  void read(int64_t first, int64_t count, std::byte* out) const override {
    std::memcpy(out, &values_[first * kWidth], count * kWidth * sizeof(float));
  }
  void advise(int64_t /*first*/, int64_t /*count*/, PageAdvice /*advice*/) const override {}

 private:
  std::vector<float> values_;
};

// The same weights either way, since the scales are powers of two.
Tensor stack(int64_t count, bool scaled) {
  std::mt19937 random(count);
  std::normal_distribution<float> normal(0, 0.2F);
  std::vector<float> values(count * kWidth * kWidth);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = normal(random) / (scaled ? kScales[i / (kWidth * kWidth)] : 1);
  }
  Tensor tensor{.shape = {count, kWidth, kWidth},
                .source = std::make_shared<CopiedRows>(std::move(values))};
  if (scaled) tensor.scales.assign(kScales.begin(), kScales.begin() + count);
  return tensor;
}

Scenario lookup_then_experts(bool scaled) {
  return [=](Bench& bench) {
    const Matrix* table = bench->declare_matrix(stack(1, scaled), MatrixUse::kLookup);
    const Matrix* experts = bench->declare_matrix(stack(kExperts, scaled), MatrixUse::kExperts);
    bench->load(0, {});
    const Sequences sequences({SequenceShape{.added = 5}});
    Step step = sequences.added();
    std::iota(step.tokens.begin(), step.tokens.end(), kWidth - 5);
    bench->begin_step(step);

    const Rows embedded = bench.rows(5, kWidth);
    const Rows out = bench.rows(5, kWidth);
    const Routing routing{bench->allocate_array<int32_t>(10), bench->allocate_array<float>(10), 2};
    bench->enqueue(op::Embed{table, 0, embedded});
    bench->enqueue(op::Route{bench.rows(5, kExperts), {}, {.count = kExperts, .used = 2}, routing});
    const op::StartExperts started{embedded, {experts, experts, experts}, routing};
    bench->enqueue(started);
    bench->enqueue(op::JoinExperts{started, out});
    return bench.results(out);
  };
}

TEST_P(OpTest, ScalesApplyToLookupsAndToEachMatrixOfAStack) {
  std::vector<float> expected = run(kReference, lookup_then_experts(false));
  EXPECT_EQ(run(kReference, lookup_then_experts(true)), expected);
  // A device that rounds weights does so alike under any power of two.
  if (GetParam().weight_rounding > 0) expected = run(options(), lookup_then_experts(false));
  BackendOptions in_files = options();
  in_files.residency = none_in_ram();
  for (const BackendOptions& chosen : {options(), in_files}) {
    EXPECT_LT(relative_errors(run(chosen, lookup_then_experts(true)), expected).typical,
              kFloatError);
  }
}

// Granite's multipliers are such factors, on weights of any type, and are not powers of two.
constexpr float kResidualFactor = 0.22F;

TEST_P(OpTest, AScaleAppliesToAMatmulButNotToItsBiasOrSum) {
  for (const WeightType type : all_weight_types()) {
    for (const int64_t rows : {1, 40}) {
      SCOPED_TRACE(::testing::Message() << block_layout(type).name << ", rows " << rows);
      const Scenario scenario = [=](Bench& bench) {
        const Matrix* weights =
            bench.matrix(type, {40, 256}, MatrixUse::kProduct, {kResidualFactor});
        bench->load(0, {});
        const Rows sum = bench.rows(rows, 40);
        const Rows in = bench.rows(rows, 256, Values::kExact);
        bench->project(in, {weights, sum, bench.vector(40), true});
        return bench.results(sum);
      };
      expect_matches_reference(scenario, GetParam().weight_rounding);
    }
  }
}

TEST_P(OpTest, AScaleAppliesToBothUsesOfATiedEmbedding) {
  for (const WeightType type : all_weight_types()) {
    SCOPED_TRACE(block_layout(type).name);
    const auto use = [=](MatrixUse which) -> Scenario {
      return [=](Bench& bench) {
        const Matrix* table = bench.matrix(type, {70, 256}, MatrixUse::kProductAndLookup, {12});
        bench->load(0, {});
        Step step;
        step.add_sequence(std::array{0}, std::array{0, 33, 69}, 0);
        const Rows x = bench.rows(3, 256, Values::kExact);
        const Rows logits = bench.rows(3, 70);
        bench->begin_step(step);
        bench->project(x, {table, logits});
        bench->enqueue(op::Embed{table, 0, x});
        return bench.results(which == MatrixUse::kLookup ? x : logits);
      };
    };
    expect_matches_reference(use(MatrixUse::kLookup), 0);
    expect_matches_reference(use(MatrixUse::kProduct), GetParam().weight_rounding);
  }
}

Scenario scaled_top_8_of_32(WeightType down_type, int64_t rows) {
  return [=](Bench& bench) {
    const ExpertsConfig config{
        .count = 32, .used = 8, .normalise = true, .gating = ExpertsConfig::Gating::kSoftmax};
    const GatedMlp experts{bench.matrix(WeightType::kQ8_0, {32, 256, 32}, MatrixUse::kExperts),
                           bench.matrix(WeightType::kQ8_0, {32, 256, 32}, MatrixUse::kExperts),
                           bench.matrix(down_type, {32, 32, 256}, MatrixUse::kExperts,
                                        std::vector(32, kResidualFactor))};
    bench->load(0, {});
    const Routing routing{bench->allocate_array<int32_t>(rows * 8),
                          bench->allocate_array<float>(rows * 8), 8};
    const op::StartExperts started{bench.rows(rows, 32), experts, routing};
    const Rows sum = bench.rows(rows, 32);
    bench->enqueue(op::Route{bench.rows(rows, 32), {}, config, routing});
    bench->enqueue(started);
    bench->enqueue(op::JoinExperts{started, sum});
    return bench.results(sum);
  };
}

TEST_P(OpTest, ScalesApplyToTheDownStackOfSoftmaxRoutedExperts) {
  for (const WeightType type : {WeightType::kQ4_K, WeightType::kQ6_K, WeightType::kBF16}) {
    for (const int64_t rows : {3, 40}) {
      SCOPED_TRACE(::testing::Message() << block_layout(type).name << ", rows " << rows);
      expect_rounds_like_reference(scaled_top_8_of_32(type, rows));
    }
  }
}

}  // namespace
}  // namespace tacit::test
