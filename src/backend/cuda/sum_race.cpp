#include "backend/cuda/sum_race.h"

#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "backend/cuda/link_check.h"

namespace tacit::cuda {
namespace {

constexpr float kEpsilon = 1;

// Of whole rows, each as wide as `weight`.
bool is_norm_of(std::span<const float> normed, std::span<const float> rows,
                std::span<const float> weight) {
  for (size_t first = 0; first < rows.size(); first += weight.size()) {
    const std::span row = rows.subspan(first, weight.size());
    const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
    const double root = std::sqrt(squares / static_cast<double>(row.size()) + kEpsilon);
    for (size_t i = 0; i < row.size(); ++i) {
      const double expected = row[i] / root * weight[i];
      const bool near = std::abs(normed[first + i] - expected) <= 1e-4 * std::abs(expected);
      if (!near) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<double> race_sum(Context& context, RowOps& row_ops, RankGroup& group, PartSums& sums,
                               int64_t rows, int64_t width, FunctionRef<void(Rows)> finish) {
  // Each round takes its parts from further on, so that stale values do not pass.
  constexpr int64_t kRounds = 7;
  constexpr int64_t kShift = 4;
  constexpr int kRuns = 3;  // of all rounds: one plain, and those of time_replay()
  const int64_t count = rows * width;
  const std::vector<float> own = known_values(group.rank(), group.size());
  std::vector<float> values(count + kRounds * kShift);
  for (size_t i = 0; i < values.size(); ++i) values[i] = own[i % own.size()];

  Stream& stream = context.stream();
  const Memory parts(std::ssize(values) * 4);
  const Memory total(2 * count * 4);  // and its norm
  stream.copy(parts.data(), values.data(), parts.size());
  stream.fill(total.data(), std::byte{}, total.size());
  const Rows sum{total.data<float>(), rows, width, width};
  const Rows normed{sum.data + count, rows, width, width};
  const auto run_rounds = [&] {
    for (int64_t round = 0; round < kRounds; ++round) {
      sums.begin(sum);
      row_ops.copy({parts.data<float>() + round * kShift, rows, width, width}, sum);
      context.flush();  // as a model's matmuls would
      finish(sum);
    }
    // A sum that a norm follows has a kernel of its own.
    row_ops.rms_norm({sum, {parts.data<float>(), width}, kEpsilon, normed}, false);
    context.flush();
  };
  run_rounds();
  const Graph graph = record_graph(context, run_rounds);
  const double seconds = time_replay(context, group, graph);
  std::vector<float> results(2 * count);
  stream.copy(results.data(), total.data(), total.size());
  stream.synchronize();

  const std::vector<float> added = known_sums(group.size());
  bool right = is_norm_of(std::span(results).last(count), std::span(results).first(count),
                          std::span(values).first(width));
  for (int64_t i = 0; i < count; ++i) {
    float expected = 0;
    for (int64_t round = 0; round < kRounds; ++round) {
      expected += kRuns * added[(i + round * kShift) % added.size()];
    }
    right = right && results[i] == expected;
  }
  if (largest_on_any_rank(group, right ? 0 : 1) > 0) return std::nullopt;
  return seconds / kRounds;
}

}  // namespace tacit::cuda
