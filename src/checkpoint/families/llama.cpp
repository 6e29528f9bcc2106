// Llama, and the many models with its architecture: grouped attention and an MLP in every layer.

#include "checkpoint/families/qwen2.h"

namespace tacit::llama {
namespace {

ModelConfig read_json(const JsonObject& json) {
  ModelConfig config = read_sizes(json, {.context_length = 2048, .tied_embeddings = true});
  config.layers = stack_layers(read_layer_count(json), MixerKind::kGroupedAttention);
  qwen2::require_no_window(json, config);  // some were converted from Qwen, and keep its keys
  config.grouped_attention = read_grouped_attention(json, config);
  read_rope(json, whole_heads(config, RopeStyle::kHalves), config);
  return config;
}

// The converter permutes the query and key rows, which turns rope's halves into pairs.
ModelConfig read_gguf(const GgufSettings& gguf) {
  constexpr float kThetaBeforeItsKey = 10000;
  ModelConfig config = read_sizes(gguf);
  config.layers = read_dense_layers(gguf);
  config.grouped_attention = read_grouped_attention(gguf, config);
  const bool is_llama3 = gguf.tensors().has("rope_freqs.weight");
  read_rope(gguf, whole_heads(config, RopeStyle::kPairs), config,
            is_llama3 ? std::nullopt : std::optional(kThetaBeforeItsKey));
  return config;
}

}  // namespace

// Some, such as SmolLM2, end their turns with Qwen's markers.
Family family() {
  return {.architecture = "llama",
          .model_types = {"llama"},
          .read_json = read_json,
          .read_gguf = read_gguf,
          .turn_enders = {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>",
                          "<|endoftext|>", "</s>"}};
}

}  // namespace tacit::llama
