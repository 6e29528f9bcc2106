// Ops that the CPU back end takes from the reference, held to values worked out here, and ops that
// overwrite what a matmul has read.

#include <array>
#include <cmath>
#include <numbers>
#include <span>

#include "backend/harness.h"

namespace tacit::test {
namespace {

void expect_float_close(const std::vector<float>& got, const std::vector<float>& expected) {
  EXPECT_LT(relative_errors(got, expected).typical, kFloatError);
}

TEST_P(OpTest, LayerNormCentresScalesAndShifts) {
  Bench bench(options());
  bench->load(0, {});
  const Rows x = bench.rows_of({1, 1, 5, 5}, 4);  // mean 3 and variance 4
  bench->enqueue(op::LayerNorm{x, bench->upload(std::array{1.F, 2.F, 3.F, 4.F}),
                               bench->upload(std::array{0.F, 0.F, 1.F, -1.F}), 12});
  expect_float_close(bench.results(x), {-0.5F, -1, 2.5F, 1});
}

TEST_P(OpTest, GatherTakesTheOutputRowsInOrder) {
  Bench bench(options());
  bench->load(kPageSlots, {});
  Step step;
  step.add_sequence(std::array{0}, std::array{0, 0, 0}, 0);
  step.output_rows = {0, 2};
  const Rows in = bench.rows_of({1, 2, 3, 4, 5, 6}, 2);
  const Rows out = bench.rows(2, 2);
  bench->begin_step(step);
  bench->enqueue(op::GatherOutputs{in, out});
  EXPECT_EQ(bench.results(out), (std::vector<float>{1, 2, 5, 6}));
}

// At position 1, the first couple turns by a quarter and the second by a half.
TEST_P(OpTest, RopeTurnsCouplesFromItsOffsetAndLeavesTheRestOfTheHead) {
  const auto rotated = [](RopeStyle style) {
    constexpr float kPi = std::numbers::pi_v<float>;
    Bench bench(options());
    bench->load(kPageSlots, {});
    Step step;
    step.add_sequence(std::array{0}, std::array{0}, 1);
    const Rows x = bench.rows_of({9, 1, 2, 3, 4, 9}, 6);
    const Rotation rotation{bench->upload(std::array{kPi / 2, kPi}), style, 6, 1, 2};
    bench->begin_step(step);
    bench->enqueue(op::Rope{x, rotation});
    return bench.results(x);
  };
  expect_float_close(rotated(RopeStyle::kPairs), {9, -4, 2, -6, -8, 9});
  expect_float_close(rotated(RopeStyle::kHalves), {9, -6, -4, 2, -8, 9});
}

// As in GLM-4.5: 96 query heads and 8 key heads are normed, and the first half of each is rotated.
TEST_P(OpTest, RopeTurnsHalfOfEachNormedHead) {
  constexpr int64_t kDim = 128;
  constexpr int64_t kCouples = kDim / 4;
  constexpr int64_t kQueries = 96 * kDim;
  constexpr int64_t kKeys = 8 * kDim;
  const Sequences sequences({{0, 2}, {700, 1}});
  Bench bench(options());
  bench->load(sequences.pool_slots(), {});
  std::vector<float> frequencies(kCouples);
  for (int64_t i = 0; i < kCouples; ++i) frequencies[i] = std::pow(1e6F, -1.F * i / kCouples);
  const Rotation rotation{bench->upload(frequencies), RopeStyle::kHalves, kDim};
  const Vector twos = bench->upload(std::vector<float>(kDim, 2));
  const Rows x = bench.rows(3, kQueries + kKeys);

  std::vector<float> expected = bench.results(x);
  for (int64_t first = 0; first < std::ssize(expected); first += kDim) {
    const std::span head(&expected[first], kDim);
    double squares = 0;
    for (const double value : head) squares += value * value;
    for (float& value : head) value = static_cast<float>(2 * value / std::sqrt(squares / kDim));
    const auto position = static_cast<float>(sequences.added().positions[first / x.width]);
    for (int64_t i = 0; i < kCouples; ++i) {
      const double angle = position * frequencies[i];
      const double a = head[i];
      const double b = head[i + kCouples];
      head[i] = static_cast<float>(a * std::cos(angle) - b * std::sin(angle));
      head[i + kCouples] = static_cast<float>(a * std::sin(angle) + b * std::cos(angle));
    }
  }

  bench->begin_step(sequences.added());
  for (const Rows heads : {x.columns(0, kQueries), x.columns(kQueries, kKeys)}) {
    bench->enqueue(op::RmsNorm{heads, twos, 0, heads});
  }
  bench->enqueue(op::Rope{x, rotation});
  expect_float_close(bench.results(x), expected);
}

// A GPU keeps a BF16 copy of what a matmul has read, which must not outlive its source.
TEST_P(OpTest, AMatmulSeesWhatAnOpHasWrittenOverItsLastInput) {
  constexpr int64_t kWidth = 256;
  const Sequences sequences({{4, 3}});
  Step step = sequences.added();
  step.output_rows = {0, 1, 2};
  Bench bench(options());
  const Matrix* square =
      bench.matrix(WeightType::kQ8_0, {kWidth, kWidth}, MatrixUse::kProductAndLookup);
  bench->load(sequences.pool_slots(), {});
  const Vector weight = bench.vector(kWidth);
  const Rotation rotation{bench.vector(kWidth / 2), RopeStyle::kPairs, kWidth};
  const Rows x = bench.rows(3, kWidth);
  const Rows other = bench.rows(3, kWidth);
  const Rows out = bench.rows(3, kWidth);
  const std::array onto_x{Projection{square, x}};
  bench->begin_step(step);

  for (const Op& overwrite : std::vector<Op>{
           op::Embed{square, 0, x}, op::GatherOutputs{other, x}, op::RmsNorm{x, weight, 0, x},
           op::RmsNorm{other, weight, 0, x}, op::LayerNorm{x, weight, weight, 0},
           op::Rope{x, rotation}, op::Linear{other, onto_x},
           op::FeedForward{other, {square, square, square}, x}}) {
    bench->project(x, {square, out});
    bench->enqueue(overwrite);
    bench->project(x, {square, out});
    const std::vector<float> got = bench.results(out);
    bench->project(bench.rows_of(bench.results(x), kWidth), {square, out});
    EXPECT_EQ(got, bench.results(out)) << name_of(overwrite);
  }
}

}  // namespace
}  // namespace tacit::test
