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
    bench->embed(*table, 0, embedded);
    bench->route(bench.rows(5, kExperts), {}, {.count = kExperts, .used = 2}, routing);
    bench->start_experts(embedded, {experts, experts, experts}, routing);
    bench->join_experts(out);
    return bench.results(out);
  };
}

TEST_P(OpTest, ScalesApplyToLookupsAndToEachMatrixOfAStack) {
  std::vector<float> expected = run(kReference, lookup_then_experts(false));
  EXPECT_EQ(run(kReference, lookup_then_experts(true)), expected);
  // A device that rounds weights does so alike under any power of two.
  if (GetParam().weight_rounding > 0) expected = run(options(), lookup_then_experts(false));
  BackendOptions in_files = options();
  in_files.weight_memory_bytes = 0;
  for (const BackendOptions& chosen : {options(), in_files}) {
    EXPECT_LT(relative_errors(run(chosen, lookup_then_experts(true)), expected).typical,
              kFloatError);
  }
}

}  // namespace
}  // namespace tacit::test
