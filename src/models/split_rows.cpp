#include "models/split_rows.h"

#include <algorithm>

namespace tacit {

bool can_split_rows(const ModelConfig& config) {
  const auto is_latent = [](const LayerConfig& layer) {
    return layer.mixer == MixerKind::kLatentAttention;
  };
  if (!config.latent_attention || config.hyper_connections || config.ngrams) return false;
  const std::optional<IndexerConfig>& indexer = config.latent_attention->indexer;
  return std::ranges::all_of(config.layers, is_latent) && (!indexer || indexer->pool == 1);
}

void cache_rows(Ops& ops, int64_t own_rows, Rows rows, const CacheStream* stream) {
  if (own_rows == rows.count) return ops.enqueue(op::CacheWrite{rows, stream});
  ops.enqueue(op::AllGatherRows{rows.first(own_rows), rows});
  ops.enqueue(op::UseRows{.own = false});
  ops.enqueue(op::CacheWrite{rows, stream});
  ops.enqueue(op::UseRows{.own = true});
}

}  // namespace tacit
