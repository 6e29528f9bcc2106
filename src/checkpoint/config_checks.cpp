#include "checkpoint/config_checks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <string_view>

#include "base/error.h"

namespace tacit {
namespace {

void check_rope(const RopeConfig& rope, std::string_view file) {
  if (!std::ranges::all_of(rope.frequencies, [](float f) { return std::isfinite(f); })) {
    fail("{}: the rope settings give a frequency that is not finite", file);
  }
  if (!std::isnormal(rope.magnitude)) fail("{}: the rope settings give no usable magnitude", file);
}

// A page of the cache spreads each entry evenly over its positions, or over all of them.
void check_entries(int64_t ratio, int64_t width, std::string_view file) {
  constexpr int64_t kPagePositions = 16;
  if (const int64_t shares = std::clamp<int64_t>(ratio, 2, kPagePositions); width % shares != 0) {
    fail("{}: cached rows need a multiple of {} dimensions, not {}", file, shares, width);
  }
}

void check_indexer(const RunIndexerConfig& indexer, const ModelConfig& config,
                   std::string_view file) {
  // A page of the cache holds whole runs, or a run whole pages.
  if (!std::has_single_bit(static_cast<uint64_t>(indexer.pool))) {
    fail("{}: an indexer's run must have a power of two of positions, not {}", file, indexer.pool);
  }
  if (indexer.head_dim % 2 != 0) {
    fail("{}: cached keys need an even number of dimensions, not {}", file, indexer.head_dim);
  }
  check_rope_dims(2 * std::ssize(config.rope.frequencies), indexer.head_dim, file);
  if (indexer.runs * indexer.pool > kWidth.max) {
    fail("{}: an indexer cannot pick {} runs of {} positions", file, indexer.runs, indexer.pool);
  }
  if (indexer.scoring != RunIndexerConfig::Scoring::kBestKey)
    return check_entries(indexer.pool, indexer.head_dim, file);
  if (const int64_t kv_heads = config.grouped_attention->kv_heads; indexer.heads != kv_heads) {
    fail("{}: the indexer has {} heads, but needs one for each of {} key-value heads", file,
         indexer.heads, kv_heads);
  }
  if (indexer.runs < 2) fail("{}: the indexer must pick a block beside the token's own", file);
}

void check_attention(const GroupedAttentionConfig& attention, const ModelConfig& config,
                     std::string_view file) {
  // The kernels take cached keys two values at a time.
  if (attention.head_dim % 2 != 0) {
    fail("{}: a head needs an even number of dimensions, not {}", file, attention.head_dim);
  }
  if (config.heads % attention.kv_heads != 0) {
    fail("{}: {} attention heads cannot share {} key-value heads equally", file, config.heads,
         attention.kv_heads);
  }
  if (attention.indexer) check_indexer(*attention.indexer, config, file);
}

void check_pools(const IndexerConfig& indexer, std::string_view file) {
  // A page of the cache holds whole pools.
  if (!std::has_single_bit(static_cast<uint64_t>(indexer.pool))) {
    fail("{}: an indexer's pool must have a power of two of positions, not {}", file, indexer.pool);
  }
  if (indexer.top_k % indexer.pool != 0) {
    fail("{}: an indexer cannot pick {} positions in pools of {}", file, indexer.top_k,
         indexer.pool);
  }
  check_entries(indexer.pool, indexer.head_dim, file);
}

void check_attention(const LatentAttentionConfig& attention, const ModelConfig& config,
                     std::string_view file) {
  if (attention.nope_dim <= 0) {
    fail("{}: a query head of {} dimensions must be wider than its {} rope dimensions", file,
         attention.nope_dim + attention.rope_dim, attention.rope_dim);
  }
  // The kernels take cached keys two values at a time.
  for (const int64_t width :
       {attention.kv_rank, attention.indexer ? attention.indexer->head_dim : 0}) {
    if (width % 2 != 0)
      fail("{}: cached keys need an even number of dimensions, not {}", file, width);
  }
  if (!attention.indexer) return;
  if (attention.q_rank == 0) fail("{}: an indexer needs a q_lora_rank, and there is none", file);
  if (attention.indexer->head_dim < attention.rope_dim) {
    fail("{}: an indexer head of {} dimensions cannot hold {} rope dimensions", file,
         attention.indexer->head_dim, attention.rope_dim);
  }
  const auto first =
      std::ranges::find(config.layers, MixerKind::kLatentAttention, &LayerConfig::mixer);
  if (!attention.indexer->layer_selects[first - config.layers.begin()]) {
    fail("{}: the first layer has no indexer, and no earlier layer to share one with", file);
  }
  check_pools(*attention.indexer, file);
}

void check_attention(const LinearAttentionConfig& attention, const ModelConfig& config,
                     std::string_view file) {
  if (attention.value_heads % attention.key_heads != 0) {
    fail("{}: {} value heads of linear attention cannot share {} key heads equally", file,
         attention.value_heads, attention.key_heads);
  }
  if (std::ranges::count(config.layers, MixerKind::kLinearAttention, &LayerConfig::mixer) ==
      std::ssize(config.layers)) {
    fail("{}: every layer has linear attention, but a model needs one with a KV cache", file);
  }
}

void check_attention(const CompressedAttentionConfig& attention, const ModelConfig& config,
                     std::string_view file) {
  check_rope(attention.compressed_rope, file);
  if (config.heads % attention.output_groups != 0) {
    fail("{}: {} attention heads do not form {} equal groups", file, config.heads,
         attention.output_groups);
  }
  if (attention.output_groups * attention.output_rank > kWidth.max) {
    fail("{}: {} groups of rank {} are too wide", file, attention.output_groups,
         attention.output_rank);
  }
  for (const int64_t ratio : attention.ratios) {
    if (ratio != 0 && (ratio < kEntryPositions.min || ratio > kEntryPositions.max ||
                       !std::has_single_bit(static_cast<uint64_t>(ratio)))) {
      fail("{}: a compression ratio must be 0 or a power of two from {} to {}, not {}", file,
           kEntryPositions.min, kEntryPositions.max, ratio);
    }
    check_entries(ratio, attention.head_dim, file);
    if (ratio != CompressedAttentionConfig::kSparseRatio) continue;
    check_entries(ratio, attention.index_head_dim, file);
    check_rope_dims(2 * std::ssize(config.rope.frequencies), attention.index_head_dim, file);
  }
}

void check_ngrams(const NgramConfig& ngrams, const ModelConfig& config, std::string_view file) {
  if (ngrams.boundary_token < 0 || ngrams.boundary_token >= config.vocabulary) {
    fail("{}: n-grams end at token {}, outside the vocabulary of {}", file, ngrams.boundary_token,
         config.vocabulary);
  }
  for (const auto& [number, table_rows] : ngrams.layers) {
    if (table_rows < ngrams.heads() || table_rows > std::numeric_limits<int32_t>::max()) {
      fail("{}: {} n-gram heads cannot share a table of {} rows", file, ngrams.heads(), table_rows);
    }
  }
}

void check_experts(const ExpertsConfig& experts, std::string_view file) {
  // A group's score is the sum of its two best experts'.
  const int64_t group_size = experts.count / experts.groups;
  if (experts.count % experts.groups != 0 || (experts.groups > 1 && group_size < 2)) {
    fail("{}: {} experts do not form {} equal groups of two or more", file, experts.count,
         experts.groups);
  }
  if (experts.gating == ExpertsConfig::Gating::kSoftmax && experts.groups_used < experts.groups) {
    fail("{}: softmax routing within groups, as in DeepSeek-V2, is not supported", file);
  }
  if (experts.groups_used > experts.groups) {
    fail("{}: a token cannot use {} of {} expert groups", file, experts.groups_used,
         experts.groups);
  }
  if (const int64_t eligible = experts.groups_used * group_size; experts.used > eligible) {
    fail("{}: a token cannot use {} of {} eligible experts", file, experts.used, eligible);
  }
}

}  // namespace

void check_rope_dims(int64_t dims, int64_t head_dim, const std::filesystem::path& source) {
  if (dims == 0 || dims % 2 != 0) {
    fail("{}: rope needs an even number of dimensions, not {}", source.native(), dims);
  }
  if (dims > head_dim) {
    fail("{}: a head of {} dimensions cannot hold {} rope dimensions", source.native(), head_dim,
         dims);
  }
}

void check_consistency(const ModelConfig& config, const std::filesystem::path& source) {
  const std::string_view file = source.native();
  check_rope(config.rope, file);
  if (config.grouped_attention) check_attention(*config.grouped_attention, config, file);
  if (config.linear_attention) check_attention(*config.linear_attention, config, file);
  if (config.latent_attention) check_attention(*config.latent_attention, config, file);
  if (config.compressed_attention) check_attention(*config.compressed_attention, config, file);
  if (config.ngrams) check_ngrams(*config.ngrams, config, file);
  if (!std::isnormal(config.attention_scale)) {
    fail("{}: the rope settings give no usable attention scale", file);
  }
  if (config.experts) check_experts(*config.experts, file);
  for (const auto& [module, factor] : config.factors) {
    if (!std::isnormal(factor)) fail("{}: the settings give {} no usable factor", file, module);
  }
}

}  // namespace tacit
