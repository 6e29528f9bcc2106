#include "backend/cpu/cpu_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "backend/cpu/ceilings.h"
#include "backend/cpu/streamed_experts.h"
#include "backend/dispatch.h"
#include "backend/fp8.h"
#include "base/error.h"

namespace tacit::cpu {

CpuBackend::CpuBackend(const Kernels& kernels, const BackendOptions& options)
    : ReferenceBackend(options, cache_format_for(options)),
      context_{kernels, team(), options.precision == Precision::kFloat32} {}

std::string CpuBackend::description() const {
  const int nodes = context_.team.nodes();
  return fmt::format("CPU, {}{}, {} threads{}", context_.kernels.name, precision_suffix(),
                     threads(), nodes > 1 ? fmt::format(" on {} NUMA nodes", nodes) : "");
}

std::string CpuBackend::cache_signature() const {
  return context_.kernels.arithmetic + precision_suffix();
}

std::string CpuBackend::precision_suffix() const {
  return fmt::format("{}{}", context_.float32 ? ", float32" : "",
                     cache_format() == CacheFormat::kFp8 ? ", FP8 cache" : "");
}

Ceilings CpuBackend::measure_ceilings() {
  return cpu::measure_ceilings(context_);
}

const Matrix* CpuBackend::declare_matrix(const Tensor& tensor, MatrixUse use) {
  auto matrix = std::make_unique<PackedMatrix>(tensor, use, team().nodes());
  weights_.add(*matrix);
  return keep(std::move(matrix));
}

void CpuBackend::replace_matrices(const Matrix& stack, const Tensor& tensor,
                                  std::span<const int64_t> changed) {
  expert_cache_.settle();
  ReferenceBackend::replace_matrices(stack, tensor, changed);
  const PackedMatrix& matrix = packed(stack);
  for (const int64_t index : changed) {
    if (matrix.is_resident(index)) matrix.pack(team(), {&index, 1});
  }
}

void CpuBackend::load(int64_t cache_slots, const std::function<void(double)>& progress) {
  ReferenceBackend::load(cache_slots, progress);
  weights_.load(team(), residences(), progress);
  expert_cache_.take_over(weights_.matrices(), residences());
}

bool CpuBackend::implements(const Op& op) const {
  return has_overload<CpuBackend>(op);
}

void CpuBackend::begin_step(const Step& step) {
  run_held_ops();
  ReferenceBackend::begin_step(step);
}

// Where experts come from the disk, the routing must not wait for the shared expert.
void CpuBackend::enqueue(const Op& op) {
  if (expert_cache_.is_in_use()) return dispatch(*this, op);
  if (!matcher_.hold(op)) {
    run_held_ops();
    if (!matcher_.hold(op)) dispatch(*this, op);
  }
  if (const std::optional<ExpertLayer> layer = matcher_.take_whole()) run_layer(*layer);
}

std::span<const std::byte> CpuBackend::read(std::span<const std::byte> memory) {
  run_held_ops();
  return memory;
}

void CpuBackend::run_held_ops() {
  for (const Op& op : matcher_.take_all()) dispatch(*this, op);
}

// Three loops in place of five. The router alone has too few strips for a large team.
void CpuBackend::run_layer(const ExpertLayer& layer) {
  products_.prepare(layer.router.in, layer.router.projections);
  dense_.prepare(layer.shared.in, layer.shared.mlp, {});
  run_in_one_loop(team(), products_, dense_);
  if (layer.shared.gate.data != nullptr) dense_.weigh_by_sigmoid(layer.shared.gate);
  run(layer.route);
  run(layer.start);
  experts_.finish(layer.join.sum, exact_terms_for(layer.join.sum), &dense_);
}

void CpuBackend::run(const op::Embed& op) {
  team().for_ranges(op.out.count, [&](Range rows, int thread) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const std::span values(op.out.row(row), op.out.width);
      const int64_t own = step().tokens[row] - op.first_token;
      if (own >= 0 && own < op.table->outputs) {
        packed(*op.table).decode_row(own, embedding_rows_[thread], values);
      } else {
        std::ranges::fill(values, 0.0F);
      }
    }
  });
}

void CpuBackend::run(const op::RmsNorm& op) {
  for_each_row(op.in, [&](int64_t row) {
    for (int64_t first = 0; first < op.in.width; first += op.weight.size) {
      context_.kernels.rms_norm(op.in.row(row) + first, op.weight.data, op.weight.size, op.epsilon,
                                op.out.row(row) + first);
    }
  });
}

void CpuBackend::run(const op::Linear& op) {
  products_.linear(op.in, op.projections);
}

void CpuBackend::run(const op::CacheWrite& op) {
  const HostCacheStream& cache = on_host(*op.stream);
  if (cache.format == CacheFormat::kFloat32) return ReferenceBackend::run(op);
  for_each_row(op.in, [&](int64_t row) {
    for (int64_t head = 0; head < cache.heads; ++head) {
      const std::span<const float> values = HeadRows::split(op.in, cache.heads).values(row, head);
      std::byte* cached = cache.at(step().slots[row], head);
      if (cache.format == CacheFormat::kFp8) {
        encode_fp8_row(values, cached);
      } else {
        context_.kernels.to_bf16(values.data(), std::ssize(values), cached);
      }
    }
  });
}

void CpuBackend::run(const op::WriteEntries& op) {
  const HostCacheStream& cache = on_host(*op.entries.stream);
  if (cache.format == CacheFormat::kFloat32) return ReferenceBackend::run(op);
  for_each_row(op.in, [&](int64_t row) {
    if (!op.entries.is_written_by(step(), row)) return;
    context_.kernels.to_bf16(op.in.row(row), op.in.width,
                             cache.at(step().slots[row] + 1 - op.entries.span()));
  });
}

void CpuBackend::run(const op::Gqa& op) {
  const int64_t heads = op.queries.width / op.attention.keys->head_dim();
  attention_.run(step(), {.queries = HeadRows::split(op.queries, heads),
                          .keys = &on_host(*op.attention.keys),
                          .values = &on_host(*op.attention.values),
                          .scale = op.attention.scale,
                          .selection = op.attention.selection,
                          .out = HeadRows::split(op.out, heads)});
}

void CpuBackend::run(const op::Mla& op) {
  absorbed_attention_.run(step(), op.queries, op.attention, op.out);
}

// A row has enough channels to share among threads.
void CpuBackend::run(const op::Convolve& op) {
  constexpr int64_t kChannels = 2048;
  const int64_t taps = op.taps();
  const int64_t parts = divide_up(op.in.width, kChannels);
  team().for_ranges(op.in.count * parts, [&](Range units, int /*thread*/) {
    std::vector<const float*> inputs(taps);
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const int64_t row = unit / parts;
      const int64_t first = unit % parts * kChannels;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* input = earlier_row(op.in, op.window, row, op.window.rows - tap * op.dilation);
        inputs[tap] = input != nullptr ? input + first : nullptr;
      }
      context_.kernels.convolve(inputs.data(), taps, op.weights.data + first, op.in.width,
                                std::min(kChannels, op.in.width - first), op.out.row(row) + first);
    }
  });
}

void CpuBackend::run(const op::Gate& op) {
  for_each_row(op.in_out, [&](int64_t row) {
    context_.kernels.gate_row(op.gates.row(row), op.in_out.width,
                              op.function == GateFunction::kSilu, op.in_out.row(row));
  });
}

void CpuBackend::run(const op::FeedForward& op) {
  dense_.prepare(op.in, op.mlp, {});
  run_in_one_loop(team(), dense_);
  if (op.gate.data != nullptr) dense_.weigh_by_sigmoid(op.gate);
  dense_.finish(op.sum);
}

void CpuBackend::run(const op::ExpectExperts& op) {
  if (!expert_cache_.serves(op.experts)) return;
  expert_cache_.expect(op.experts, count_uses(op.routing.choices(op.rows), op.experts.gate->count));
}

// Reads go on while other ops come before the join.
void CpuBackend::run(const op::StartExperts& op) {
  experts_.prepare(op.in, op.experts, op.routing);
  if (!expert_cache_.serves(op.experts)) return run_in_one_loop(team(), experts_);
  expert_cache_.begin(op.experts, experts_.uses(), op.in.count);
}

void CpuBackend::finish_experts(const op::JoinExperts& op, std::span<double> exact) {
  if (!expert_cache_.serves(experts_.mlp())) return experts_.finish(op.sum, exact);
  run_streamed_experts(team(), expert_cache_, experts_, op.sum, exact);
}

}  // namespace tacit::cpu
