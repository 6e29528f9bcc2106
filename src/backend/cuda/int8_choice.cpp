#include "backend/cuda/int8_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "backend/cuda/kernels/int8_product.h"
#include "backend/cuda/link_check.h"
#include "base/log.h"

namespace tacit::cuda {
namespace {

constexpr int64_t kMostDecodeRows = kGraphRows.back();

}  // namespace

Int8Choice::Int8Choice(const BackendOptions& options)
    : setting_(options.deterministic || options.precision == Precision::kFloat32
                   ? Int8Prefill::kOff
                   : options.int8_prefill) {}

void Int8Choice::decide(const std::deque<GpuMatrix>& matrices, int64_t most_rows, RankGroup& group,
                        FunctionRef<ProductTimes(WeightType)> race) {
  constexpr double kMostShareOfTime = 0.9;  // a near tie is not worth the coarser rounding
  if (setting_ != Int8Prefill::kAuto || most_rows <= kMostDecodeRows) return;
  std::vector<std::string> results;
  for (const WeightType type : kInt8WeightTypes) {
    const bool is_used = std::ranges::any_of(matrices, [&](const GpuMatrix& matrix) {
      return matrix.type == type && may_use(matrix.weights);
    });
    // Uneven shares may leave only some ranks with a matrix that is wide enough.
    if (largest_on_any_rank(group, is_used ? 1 : 0) == 0) continue;
    const auto [bf16, int8] = race(type);
    const bool wins = int8 < kMostShareOfTime * bf16;
    if (wins) winners_.insert(type);
    results.push_back(fmt::format("{} in {} (int8 {:.0f} µs, BF16 {:.0f} µs)",
                                  block_layout(type).name, wins ? "int8" : "BF16", 1e6 * int8,
                                  1e6 * bf16));
  }
  if (!results.empty()) log::info("prefill matmuls: {}", fmt::join(results, ", "));
}

bool Int8Choice::may_use(const Weights& weights) const {
  return setting_ != Int8Prefill::kOff && weights.form != Form::kStored &&
         std::ranges::count(kInt8WeightTypes, weights.type) > 0 &&
         (setting_ == Int8Prefill::kOn || weights.inputs >= kLeastWidth);
}

bool Int8Choice::has_type(const Weights& weights) const {
  return may_use(weights) && (setting_ == Int8Prefill::kOn || winners_.contains(weights.type));
}

bool Int8Choice::suits(const Weights& weights, int64_t rows, int64_t outputs) const {
  return rows > kMostDecodeRows && has_type(weights) &&
         (setting_ == Int8Prefill::kOn || outputs >= kLeastWidth);
}

// An expert with few rows is bound by reading its weights.
Int8Choice::MlpInputs Int8Choice::for_mlp(const GatedMlp& mlp, int64_t rows,
                                          int64_t choices) const {
  const bool has_few_rows = choices / mlp.gate->count <= WideProduct::kRows / 2;
  if (rows <= kMostDecodeRows || (has_few_rows && setting_ != Int8Prefill::kOn)) return {};
  const Weights& gate = on_gpu(*mlp.gate).weights;
  const Weights& down = on_gpu(*mlp.down).weights;
  return {.in = gate.has_tiles_of(on_gpu(*mlp.up).weights) &&
                suits(gate, rows, 2 * choices * gate.outputs / rows),
          .gated = suits(down, rows, down.outputs)};
}

}  // namespace tacit::cuda
