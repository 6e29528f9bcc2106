// Qwen2 and 2.5: Llama with biases on the queries, keys and values.

#include "checkpoint/families/qwen2.h"

namespace tacit::qwen2 {
namespace {

// It never looks at attention_bias.
ModelConfig read_json(const JsonObject& json) {
  ModelConfig config = read_dense(json, std::nullopt);
  config.grouped_attention->qkv_bias = true;
  config.grouped_attention->output_bias = false;
  return config;
}

ModelConfig read_gguf(const GgufSettings& gguf) {
  ModelConfig config = read_dense(gguf);
  config.grouped_attention->qkv_bias = true;
  return config;
}

}  // namespace

void require_no_window(const JsonObject& json, const ModelConfig& config) {
  constexpr int64_t kDefaultFullLayers = 28;
  require_full_attention(json, config,
                         json.find<int64_t>("max_window_layers").value_or(kDefaultFullLayers));
}

ModelConfig read_dense(const JsonObject& json, std::optional<int64_t> default_head_dim) {
  ModelConfig config =
      read_sizes(json, {.context_length = kDefaultContext, .tied_embeddings = true});
  config.layers = stack_layers(read_layer_count(json), MixerKind::kGroupedAttention);
  require_no_window(json, config);
  config.grouped_attention = read_grouped_attention(json, config, default_head_dim);
  read_rope(json, whole_heads(config, RopeStyle::kHalves), config);
  return config;
}

ModelConfig read_dense(const GgufSettings& gguf) {
  ModelConfig config = read_sizes(gguf);
  config.layers = read_dense_layers(gguf);
  config.grouped_attention = read_grouped_attention(gguf, config);
  read_rope(gguf, whole_heads(config, RopeStyle::kHalves), config);
  return config;
}

std::vector<std::string_view> turn_enders() {
  return {"<|im_end|>", "<|endoftext|>"};
}

Family family() {
  return {.architecture = "qwen2",
          .model_types = {"qwen2"},
          .read_json = read_json,
          .read_gguf = read_gguf,
          .turn_enders = turn_enders()};
}

}  // namespace tacit::qwen2
