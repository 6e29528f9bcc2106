// Qwen3-MoE: Qwen3's attention, and experts chosen by softmax, with no shared one.

#include "checkpoint/families/qwen2.h"

namespace tacit::qwen3_moe {
namespace {

std::vector<LayerConfig> read_layers(const JsonObject& json) {
  std::vector layers = stack_layers(read_layer_count(json), MixerKind::kGroupedAttention);
  const int64_t period = read_size(json, "decoder_sparse_step", kCount, 1);
  for (int64_t layer = period - 1; layer < std::ssize(layers); layer += period) {
    layers[layer].feed_forward = FeedForwardKind::kExperts;
  }
  for (const int64_t layer :
       json.find<std::vector<int64_t>>("mlp_only_layers").value_or(std::vector<int64_t>{})) {
    if (layer >= 0 && layer < std::ssize(layers)) {
      layers[layer].feed_forward = FeedForwardKind::kDense;
    }
  }
  return layers;
}

ModelConfig read_json(const JsonObject& json) {
  ModelConfig config = read_sizes(json, {.context_length = qwen2::kDefaultContext});
  config.layers = read_layers(json);
  require_full_attention(json, config);
  config.grouped_attention = read_grouped_attention(json, config);
  config.grouped_attention->qk_norm = true;
  read_rope(json, whole_heads(config, RopeStyle::kHalves), config);
  config.experts = {.count = read_expert_count(json, "num_experts"),
                    .used = read_size(json, "num_experts_per_tok", kCount),
                    .width = read_size(json, "moe_intermediate_size", kWidth),
                    .normalise = json.find<bool>("norm_topk_prob").value_or(false),
                    .gating = ExpertsConfig::Gating::kSoftmax,
                    .biased = false};
  return config;
}

// The files have no key for normalising, which all of these models do.
ModelConfig read_gguf(const GgufSettings& gguf) {
  ModelConfig config = read_sizes(gguf);
  config.layers = read_moe_layers(gguf, MixerKind::kGroupedAttention);
  config.grouped_attention = read_grouped_attention(gguf, config);
  config.grouped_attention->qk_norm = true;
  read_rope(gguf, whole_heads(config, RopeStyle::kHalves), config);
  config.experts = read_experts(
      gguf, {.gating = ExpertsConfig::Gating::kSoftmax, .normalise = true, .shared_experts = 0});
  return config;
}

}  // namespace

Family family() {
  return {.architecture = "qwen3moe",
          .model_types = {"qwen3_moe"},
          .read_json = read_json,
          .read_gguf = read_gguf,
          .turn_enders = qwen2::turn_enders()};
}

}  // namespace tacit::qwen3_moe
