#include "backend/cpu/cpu_backend.h"

#include <fmt/core.h>

#include <utility>

#include "base/log.h"
#include "base/system_memory.h"

namespace tacit::cpu {

CpuBackend::CpuBackend(const Kernels& kernels, const BackendOptions& options)
    : ReferenceBackend(options.threads, options.precision == Precision::kFloat32
                                            ? CacheFormat::kFloat32
                                            : CacheFormat::kBf16),
      context_{kernels, team(), options.precision == Precision::kFloat32},
      weight_memory_bytes_(options.weight_memory_bytes) {}

std::string CpuBackend::description() const {
  const int nodes = context_.team.nodes();
  return fmt::format("CPU, {}, {}{} threads{}", context_.kernels.name,
                     context_.float32 ? "float32, " : "", threads(),
                     nodes > 1 ? fmt::format(" on {} NUMA nodes", nodes) : "");
}

const Matrix* CpuBackend::declare_matrix(const Tensor& tensor, MatrixUse use) {
  if (use == MatrixUse::kLookup) return ReferenceBackend::declare_matrix(tensor, use);
  auto matrix = std::make_unique<PackedMatrix>(tensor, use, team().nodes());
  weights_.add(*matrix);
  return keep(std::move(matrix));
}

void CpuBackend::load(int64_t cache_slots, const std::function<void(double)>& progress) {
  ReferenceBackend::load(cache_slots, progress);
  // The rest is for the cache, the scratch and other programs.
  const int64_t budget = weight_memory_bytes_.value_or(available_memory_bytes() / 10 * 9);
  if (const int64_t mapped = weights_.load(team(), budget, progress); mapped > 0) {
    log::warning(
        "the weights exceed their {:.2f} GB of memory, so {:.2f} GB of them will be read "
        "from their files as they are needed, which is slower",
        static_cast<double>(budget) / 1e9, static_cast<double>(mapped) / 1e9);
  }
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
    context_.kernels.to_bf16(in.row(row), in.width, cache.row(step().slots[row]));
  });
}

void CpuBackend::select(Rows queries, Rows head_weights, const CacheStream& keys, Selection out) {
  indexer_.select(step(), queries, head_weights, on_host(keys), out);
}

void CpuBackend::grouped_attention(Rows queries, const GroupedAttention& attention, Rows out) {
  const int64_t heads = queries.width / attention.head_dim;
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

void CpuBackend::join_experts(Rows sum) {
  experts_.finish(sum);
}

}  // namespace tacit::cpu
