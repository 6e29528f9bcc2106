#include "backend/cpu/cpu_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "backend/cpu/ceilings.h"
#include "backend/fp8.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/system_memory.h"

namespace tacit::cpu {

CpuBackend::CpuBackend(const Kernels& kernels, const BackendOptions& options)
    : ReferenceBackend(options, cache_format_for(options)),
      context_{kernels, team(), options.precision == Precision::kFloat32},
      weight_memory_bytes_(options.weight_memory_bytes) {}

std::string CpuBackend::description() const {
  const int nodes = context_.team.nodes();
  return fmt::format("CPU, {}, {} threads{}", cache_signature(), threads(),
                     nodes > 1 ? fmt::format(" on {} NUMA nodes", nodes) : "");
}

std::string CpuBackend::cache_signature() const {
  return fmt::format("{}{}{}", context_.kernels.name, context_.float32 ? ", float32" : "",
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
  ReferenceBackend::replace_matrices(stack, tensor, changed);
  const PackedMatrix& matrix = packed(stack);
  if (!matrix.is_resident()) return;
  for (const int64_t index : changed) {
    team().for_node_ranges([&](int node) { return matrix.strips_on(node).size(); },
                           [&](int node, Range strips, int /*thread*/) {
                             const int64_t first = index * matrix.strips_on(node).size();
                             matrix.pack(node, {first + strips.begin, first + strips.end});
                           });
  }
}

void CpuBackend::load(int64_t cache_slots, const std::function<void(double)>& progress) {
  ReferenceBackend::load(cache_slots, progress);
  // Packed weights cannot be paged out, so they must leave room for a full cache and the scratch.
  const int64_t available = available_memory_bytes();
  const int64_t margin = std::max<int64_t>(available / 50, 256 << 20);
  const int64_t spare =
      available - margin - working_bytes(0) - cache_slots * cache_bytes_per_slot();
  const int64_t budget = weight_memory_bytes_.value_or(std::max<int64_t>(0, spare));
  if (const int64_t mapped = weights_.load(team(), budget, progress);
      mapped > 0 && !weight_memory_bytes_) {
    log::warning(
        "the weights exceed their {} of memory, so {} will be read from the files as needed, which "
        "is slower",
        format_bytes(budget), format_bytes(mapped));
  }
}

void CpuBackend::embed(const Matrix& table, int64_t first_token, Rows out) {
  team().for_ranges(out.count, [&](Range rows, int thread) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const std::span values(out.row(row), out.width);
      const int64_t own = step().tokens[row] - first_token;
      if (own >= 0 && own < table.outputs) {
        packed(table).decode_row(own, embedding_rows_[thread], values);
      } else {
        std::ranges::fill(values, 0.0F);
      }
    }
  });
}

void CpuBackend::rms_norm(Rows in, Vector weight, float epsilon, Rows out) {
  for_each_row(in, [&](int64_t row) {
    for (int64_t first = 0; first < in.width; first += weight.size) {
      context_.kernels.rms_norm(in.row(row) + first, weight.data, weight.size, epsilon,
                                out.row(row) + first);
    }
  });
}

void CpuBackend::linear(Rows in, std::span<const Projection> projections) {
  products_.linear(in, projections);
}

void CpuBackend::cache_write(Rows in, const CacheStream& stream) {
  const HostCacheStream& cache = on_host(stream);
  if (cache.format == CacheFormat::kFloat32) return ReferenceBackend::cache_write(in, stream);
  for_each_row(in, [&](int64_t row) {
    for (int64_t head = 0; head < cache.heads; ++head) {
      const std::span<const float> values = HeadRows::split(in, cache.heads).values(row, head);
      std::byte* cached = cache.at(step().slots[row], head);
      if (cache.format == CacheFormat::kFp8) {
        encode_fp8_row(values, cached);
      } else {
        context_.kernels.to_bf16(values.data(), std::ssize(values), cached);
      }
    }
  });
}

void CpuBackend::select(Rows queries, Rows head_weights, const CacheStream& keys, Selection out) {
  indexer_.select(step(), queries, head_weights, on_host(keys), out);
}

void CpuBackend::grouped_attention(Rows queries, const GroupedAttention& attention, Rows out) {
  const int64_t heads = queries.width / attention.keys->head_dim();
  attention_.run(step(), {.queries = HeadRows::split(queries, heads),
                          .keys = &on_host(*attention.keys),
                          .values = &on_host(*attention.values),
                          .scale = attention.scale,
                          .out = HeadRows::split(out, heads)});
}

void CpuBackend::latent_attention(Rows queries, const LatentAttention& attention, Rows out) {
  absorbed_attention_.run(step(), queries, attention, out);
}

void CpuBackend::feed_forward(Rows in, const GatedMlp& mlp, Rows sum) {
  dense_.start(in, mlp, {});
  dense_.finish(sum);
}

void CpuBackend::start_experts(Rows in, const GatedMlp& experts, Routing routing) {
  experts_.start(in, experts, routing);
}

void CpuBackend::finish_experts(Rows sum, std::span<double> exact) {
  experts_.finish(sum, exact);
}

}  // namespace tacit::cpu
