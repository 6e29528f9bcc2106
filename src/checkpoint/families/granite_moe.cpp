// Granite 3 MoE: Llama's attention, softmax-routed experts in every layer, and four multipliers.

#include <array>

#include "checkpoint/assembly/tensor_readers.h"
#include "checkpoint/families/family.h"

namespace tacit::granite_moe {
namespace {

constexpr auto kTensorNames = std::to_array<ModuleName>({
    {"ffn_gate_inp", roles::kRouter, {"block_sparse_moe.router.layer"}},
    {"ffn_gate_exps", roles::kRoutedExperts, {"block_sparse_moe.input_linear", read_first_halves}},
    {"ffn_up_exps", roles::kRoutedExperts, {"block_sparse_moe.input_linear", read_second_halves}},
    {"ffn_down_exps", roles::kRoutedExperts, {"block_sparse_moe.output_linear"}},
});

struct Multipliers {
  float embedding = 1;
  float attention = 1;  // of the scores, in place of head_dim^-0.5
  float residual = 1;   // of what attention and the experts add
  float logits_divisor = 1;
};

// Each goes where a factor is applied anyway. A tied output matrix has the embedding's factor, so
// an untied one gets it too, and the final norm takes it out again.
void apply(const Multipliers& multipliers, ModelConfig& config) {
  config.attention_scale = multipliers.attention;
  config.experts->scale *= multipliers.residual;
  config.factors = {{"token_embd", multipliers.embedding},
                    {"attn_output", multipliers.residual},
                    {"output_norm", 1 / (multipliers.embedding * multipliers.logits_divisor)},
                    {"output", multipliers.embedding}};
}

// A softmax over the chosen experts' logits is the normalised softmax over all of them.
ModelConfig read_json(const JsonObject& json) {
  ModelConfig config = read_sizes(json, {.context_length = 2048});
  config.layers = stack_layers(read_layer_count(json), MixerKind::kGroupedAttention, 0);
  require_full_attention(json, config);
  config.grouped_attention = read_grouped_attention(json, config);
  read_rope(json, whole_heads(config, RopeStyle::kHalves), config);
  config.experts = {.count = read_size(json, "num_local_experts", kCount),
                    .used = read_size(json, "num_experts_per_tok", kCount),
                    .width = config.dense_width,
                    .normalise = true,
                    .gating = ExpertsConfig::Gating::kSoftmax,
                    .biased = false};
  apply({.embedding = read_positive(json, "embedding_multiplier", 1.0F),
         .attention = read_positive(json, "attention_multiplier", 1.0F),
         .residual = read_positive(json, "residual_multiplier", 1.0F),
         .logits_divisor = read_positive(json, "logits_scaling", 1.0F)},
        config);
  return config;
}

// As for Llama, the converter turns rope's halves into pairs. GraniteMoeShared has this
// architecture too, and for a Granite, rope that is not fine-tuned means no rope at all.
ModelConfig read_gguf(const GgufSettings& gguf) {
  require_setting<int64_t>(gguf, "expert_shared_feed_forward_length", 0);
  require_setting(gguf, "rope.scaling.finetuned", true);
  ModelConfig config = read_sizes(gguf);
  config.layers = read_moe_layers(gguf, MixerKind::kGroupedAttention);
  config.grouped_attention = read_grouped_attention(gguf, config);
  read_rope(gguf, whole_heads(config, RopeStyle::kPairs), config);
  config.experts = read_experts(gguf, {.gating = ExpertsConfig::Gating::kSoftmax,
                                       .normalise = true,
                                       .shared_experts = 0,
                                       .width = config.dense_width});
  apply({.embedding = read_positive(gguf, "embedding_scale"),
         .attention = read_positive(gguf, "attention.scale"),
         .residual = read_positive(gguf, "residual_scale"),
         .logits_divisor = read_positive(gguf, "logit_scale")},
        config);
  return config;
}

}  // namespace

Family family() {
  return {.architecture = "granitemoe",
          .model_types = {"granitemoe"},
          .read_json = read_json,
          .read_gguf = read_gguf,
          .tensor_names = kTensorNames,
          .turn_enders = {"<|end_of_text|>"}};
}

}  // namespace tacit::granite_moe
