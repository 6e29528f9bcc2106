#include "backend/gpu_launches.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "backend/gpu_batches.h"
#include "backend/host_backend.h"
#include "base/arithmetic.h"

namespace tacit {
namespace {

constexpr int64_t kGemvRows = 8;  // of a thread block

template <class T, class... Others>
constexpr bool kIsAnyOf = (std::is_same_v<T, Others> || ...);

// Of so many rows and outputs, for each matrix of the stack. A GEMM that would leave half of the
// card idle splits its inputs, and adds the parts in a second launch.
int64_t matmul_launches(int64_t rows, const Matrix& matrix, int64_t outputs) {
  constexpr int64_t kMostRereadBytes = 16 << 20;
  constexpr int64_t kMultiprocessors = 188;
  const int64_t bytes = matrix.count * outputs * stored_bytes(matrix.type, matrix.inputs);
  const bool is_gemm =
      rows >= 128 || (rows > 16 && divide_up(rows, kGemvRows) * bytes > kMostRereadBytes);
  const int64_t blocks = matrix.count * divide_up(outputs, 128) * divide_up(rows, 64);
  return is_gemm && blocks <= kMultiprocessors && matrix.inputs >= 512 ? 2 : 1;
}

}  // namespace

bool GpuLaunches::peers_may_sum(const op::AllReduce& op) const {
  return sum_has_begun_ && op.sum.count <= 128 && options_.precision == Precision::kAuto &&
         !options_.deterministic && options_.parallelism.ranks() <= 8 &&
         options_.parallelism.all_reduce != AllReduceKind::kNccl;
}

template <class T>
int64_t GpuLaunches::launches_of(const T& /*op*/) {
  using namespace op;
  if constexpr (kIsAnyOf<T, Add, RmsNorm, LayerNorm, Rope, CacheWrite, WriteEntries, Gate,
                         MergeStreams, SpreadStreams>) {
    return row_instruction();
  } else if constexpr (kIsAnyOf<T, Select, SelectByBestKey, Gqa, WindowAttention>) {
    return kernels(2);  // scoring and keeping the best, or attention and the merge of its splits
  } else {
    return kernels(kIsAnyOf<T, SaveWindow, Route> ? 0 : 1);  // those two count with the next op
  }
}

int64_t GpuLaunches::add(const Op& op) {
  if (kind_of(op) == OpKind::kMarker && !std::holds_alternative<op::BeginSum>(op)) return 0;
  last_launches_ = std::visit([&](const auto& one) { return launches_of(one); }, op);
  last_ = op;
  return last_launches_;
}

int64_t GpuLaunches::row_instruction() {
  return std::exchange(rows_are_open_, true) ? 0 : 1;
}

int64_t GpuLaunches::kernels(int64_t count) {
  rows_are_open_ = false;
  return count;
}

bool GpuLaunches::fuses(int64_t rows) const {
  return rows <= 4 && options_.precision == Precision::kAuto && !options_.deterministic;
}

// It reads other rows than its own, so it starts a launch.
int64_t GpuLaunches::launches_of(const op::GatherOutputs& /*op*/) {
  rows_are_open_ = true;
  return 1;
}

int64_t GpuLaunches::launches_of(const op::Linear& op) {
  const int64_t rows = op.in.count;
  const auto* norm = std::get_if<op::RmsNorm>(&last_);
  if (norm != nullptr && norm->in == op.in && norm->out == op.in && fuses(rows)) {
    // The norm runs after it instead, with the next row instructions.
    return 2 - last_launches_;
  }
  int64_t outputs = 0;
  bool has_exact = false;
  for (const Projection& projection : op.projections) {
    const bool exact = on_host(*projection.weights).use == MatrixUse::kFloatProduct;
    has_exact = has_exact || exact;
    outputs += exact ? 0 : projection.weights->outputs;
  }
  const int64_t rounded =
      outputs > 0 ? matmul_launches(rows, *op.projections.front().weights, outputs) : 0;
  const bool exact_ones_share = outputs > 0 && rows <= kGemvRows;
  return kernels(rounded + (!has_exact || exact_ones_share ? 0 : rows <= 48 ? 1 : 2));
}

// Attention and the merge of its splits, between the absorption and the value's projection. With
// few rows, the absorption takes the place of the row instructions before it.
int64_t GpuLaunches::launches_of(const op::Mla& op) {
  const auto& [latents, key_up, value_up, scale, selection] = op.attention;
  const int64_t rows = op.queries.count;
  const bool follows_rows = rows_are_open_ || std::holds_alternative<op::Select>(last_);
  const int64_t absorption =
      fuses(rows) ? (follows_rows ? 0 : 1) : matmul_launches(rows, *key_up, key_up->outputs);
  const bool fuses_merge = fuses(rows) && rows == 1 && key_up->count <= 8 &&
                           selection.slots != nullptr && selection.stride() <= 2048;
  return kernels(absorption + (fuses_merge ? 1 : 2) +
                 matmul_launches(rows, *value_up, value_up->outputs));
}

int64_t GpuLaunches::launches_of(const op::FeedForward& op) {
  if (std::exchange(experts_take_shared_, false) && op.gate.data == nullptr) return 0;
  return kernels(matmul_launches(op.in.count, *op.mlp.gate, 2 * op.mlp.gate->outputs) +
                 matmul_launches(op.in.count, *op.mlp.down, op.mlp.down->outputs));
}

// The gated product makes the routing itself if it runs in one wave. Many choices are sorted first.
int64_t GpuLaunches::launches_of(const op::StartExperts& op) {
  constexpr int64_t kWeightsOfAWave = 110'000'000;
  const int64_t rows = op.in.count;
  const int64_t choices = rows * op.routing.used;
  const int64_t weights = (choices + 1) * 2 * op.experts.gate->outputs * op.experts.gate->inputs;
  experts_take_shared_ = fuses(rows) && op.routing.used <= 8;
  if (fuses(rows) && weights <= kWeightsOfAWave) return kernels(1);
  return kernels(rows <= kGemvRows && choices <= 64 ? 2 : 3);
}

int64_t GpuLaunches::launches_of(const op::JoinExperts& op) {
  experts_take_shared_ = false;
  return kernels(fuses(op.sum.count) && op.started.routing.used <= 9 ? 1 : 2);
}

int64_t GpuLaunches::launches_of(const op::BeginSum& /*op*/) {
  sum_has_begun_ = true;
  return options_.parallelism.ranks() > 1 ? row_instruction() : 0;
}

// After NCCL, a row instruction adds the residual. Beyond a few rows, one before it rounds them.
int64_t GpuLaunches::launches_of(const op::AllReduce& op) {
  const bool by_peers = peers_may_sum(op);
  const bool has_begun = std::exchange(sum_has_begun_, false);
  if (options_.parallelism.ranks() == 1) return 0;
  if (!has_begun) return kernels(0);
  if (by_peers) return row_instruction();
  rows_are_open_ = true;
  return op.sum.count > 4 ? 2 : 1;
}

// For each batch of rows, one launch packs this rank's columns, and then the others' are unpacked.
int64_t GpuLaunches::launches_of(const op::AllGather& op) {
  const int ranks = options_.parallelism.ranks();
  if (ranks == 1) return 0;
  return kernels((1 + divide_up(ranks - 1, kCopiesInLaunch)) *
                 divide_up(op.rows.count, most_received_rows(op.rows.width)));
}

}  // namespace tacit
