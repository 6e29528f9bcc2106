#include "checkpoint/config_checks.h"

#include <algorithm>
#include <cmath>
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
}

void check_attention(const LatentAttentionConfig& attention, std::string_view file) {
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
  if (!attention.indexer->layer_selects.front()) {
    fail("{}: the first layer has no indexer, and no earlier layer to share one with", file);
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
  if (config.latent_attention) check_attention(*config.latent_attention, file);
  if (!std::isnormal(config.attention_scale)) {
    fail("{}: the rope settings give no usable attention scale", file);
  }
  if (config.experts) check_experts(*config.experts, file);
  for (const auto& [module, factor] : config.factors) {
    if (!std::isnormal(factor)) fail("{}: the settings give {} no usable factor", file, module);
  }
}

}  // namespace tacit
