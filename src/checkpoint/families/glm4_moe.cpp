// GLM-4.5, 4.6, 4.7 and Air: DeepSeek-V3's experts and MTP layer, with grouped attention that
// rotates the first half of each head. All but Air have a norm over each query and key head.

#include <array>

#include "checkpoint/families/deepseek_v3.h"

namespace tacit::glm4_moe {
namespace {

constexpr auto kTensorNames = std::to_array<ModuleName>({
    {.module = "ffn_norm", .role = roles::kNorms, .gguf = {"post_attention_norm"}},
});

ModelConfig read_json(const JsonObject& json) {
  ModelConfig config = read_sizes(json, {.context_length = 131072, .norm_epsilon = 1e-5F});
  deepseek_v3::read_layers(json, MixerKind::kGroupedAttention, /*default_groups=*/1, config);
  require_full_attention(json, config);
  config.grouped_attention = read_grouped_attention(json, config);
  config.grouped_attention->output_bias = false;
  config.grouped_attention->qk_norm = json.find<bool>("use_qk_norm").value_or(false);
  read_partial_rope(json, /*default_fraction=*/0.5F, config);
  return config;
}

ModelConfig read_gguf(const GgufSettings& gguf) {
  ModelConfig config = read_sizes(gguf);
  deepseek_v3::read_layers(gguf, MixerKind::kGroupedAttention, config);
  config.grouped_attention = read_grouped_attention(gguf, config);
  config.grouped_attention->qk_norm = gguf.tensors().has("blk.0.attn_q_norm.weight");
  read_rope(gguf,
            {.style = RopeStyle::kHalves,
             .dims = read_size(gguf, "rope.dimension_count", kCount),
             .head_dim = config.grouped_attention->head_dim},
            config);
  return config;
}

}  // namespace

Family family() {
  return {.architecture = "glm4moe",
          .model_types = {"glm4_moe"},
          .read_json = read_json,
          .read_gguf = read_gguf,
          .tensor_names = kTensorNames,
          .turn_enders = {"<|endoftext|>", "<|user|>", "<|observation|>"}};
}

}  // namespace tacit::glm4_moe
