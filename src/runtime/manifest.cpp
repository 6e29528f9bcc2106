#include "runtime/manifest.h"

#include <algorithm>

#include "backend/backend.h"
#include "backend/ngrams.h"

namespace tacit {
namespace {

std::vector<OffloadableKv> find_offloadable_kv(const Backend& backend, const ModelConfig& config) {
  const std::optional<LatentAttentionConfig>& attention = config.latent_attention;
  if (!attention || !attention->indexer) return {};
  std::vector<OffloadableKv> tensors;
  const std::vector<const CacheStream*> streams = backend.cache_streams();
  for (int64_t number = 0; number < std::ssize(streams); ++number) {
    const CacheStream& stream = *streams[number];
    const bool is_latent = stream.width == attention->kv_rank + attention->rope_dim;
    if (stream.heads > 1) continue;
    tensors.push_back(
        {number, stream.row_bytes, is_latent ? attention->indexer->top_k : INT64_MAX});
  }
  std::ranges::stable_sort(tensors, {}, &OffloadableKv::most_seen);
  return tensors;
}

}  // namespace

int64_t Manifest::experts() const {
  int64_t count = 0;
  for (const MatrixSize& layer : expert_layers) count += layer.count;
  return count;
}

int64_t Manifest::expert_card_bytes() const {
  int64_t bytes = 0;
  for (const MatrixSize& layer : expert_layers) bytes += layer.count * layer.card_bytes;
  return bytes;
}

int64_t Manifest::table_card_bytes() const {
  int64_t bytes = 0;
  for (const MatrixSize& size : others)
    bytes += size.use == MatrixUse::kLookup ? size.card_bytes : 0;
  return bytes;
}

Manifest take_manifest(const ModelRunner& runner, const ModelConfig& config, bool deterministic,
                       int64_t buffer_bytes) {
  const Backend& backend = runner.backend();
  Manifest manifest{.context_length = config.context_length,
                    .vocabulary = config.vocabulary,
                    .ranks = backend.parallelism().ranks(),
                    .whole_layers = deterministic && backend.parallelism().balances_experts(),
                    .card_may_cache = !deterministic && !backend.parallelism().balances_experts(),
                    .slot_bytes = backend.cache_bytes_per_slot(),
                    .state_bytes = backend.state_bytes(),
                    .offloadable_kv = find_offloadable_kv(backend, config),
                    .sparsity = config.experts ? config.experts->count / config.experts->used : 1,
                    .step = runner.limits(),
                    .working_bytes = backend.working_bytes(runner.limits().rows)};
  std::vector<MatrixSize> expert_stacks;
  for (const MatrixSize& size : backend.matrix_sizes()) {
    manifest.weight_bytes += size.count * size.ram_bytes;
    (size.use == MatrixUse::kExperts ? expert_stacks : manifest.others).push_back(size);
  }
  for (const auto& [gate, up, down] : by_expert_layer(expert_stacks)) {
    manifest.expert_layers.push_back({gate.use, gate.count,
                                      gate.card_bytes + up.card_bytes + down.card_bytes,
                                      gate.ram_bytes + up.ram_bytes + down.ram_bytes});
    const int64_t largest = std::max({gate.ram_bytes, up.ram_bytes, down.ram_bytes});
    manifest.read_buffer_bytes = std::max(manifest.read_buffer_bytes, kExpertReadBuffers * largest);
  }
  if (const std::optional card = backend.device_memory()) {
    manifest.weight_bytes = backend.weight_bytes();
    manifest.slot_bytes = card->slot_bytes;
    manifest.host_buffer_bytes = buffer_bytes + backend.host_working_bytes(runner.limits().rows);
    if (const std::optional<NgramConfig>& ngrams = config.ngrams) {
      manifest.host_buffer_bytes += pinned_ngram_bytes(
          runner.limits().rows, ngrams->heads() * ngrams->head_dim, ngrams->longest);
    }
  } else {
    manifest.working_bytes += buffer_bytes;
  }
  // A rank may have no key heads, and so no cache.
  manifest.slot_bytes = std::max<int64_t>(manifest.slot_bytes, 1);
  return manifest;
}

}  // namespace tacit
