#include "checkpoint/families/family.h"

#include <array>

namespace tacit {
namespace {

constexpr auto kGlmTurnEnders =
    std::to_array<std::string_view>({"<|endoftext|>", "<|user|>", "<|observation|>"});
constexpr auto kQwenTurnEnders = std::to_array<std::string_view>({"<|im_end|>", "<|endoftext|>"});
// Many models with Llama's architecture, such as SmolLM2, use Qwen's markers.
constexpr auto kLlamaTurnEnders = std::to_array<std::string_view>(
    {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"});

// Kimi and GLM-4.7-Flash have DeepSeek's architecture, and their own markers.
constexpr auto kDeepSeekTurnEnders = std::to_array<std::string_view>(
    {"<｜end▁of▁sentence｜>", "<|im_end|>", "<|endoftext|>", "<|user|>", "<|observation|>"});

constexpr Family deepseek2(std::string_view model_type, float default_norm_epsilon,
                           std::optional<int64_t> default_groups) {
  return {.architecture = "deepseek2",
          .model_type = model_type,
          .gguf_rope_style = RopeStyle::kPairs,
          .default_norm_epsilon = default_norm_epsilon,
          .default_groups = default_groups,
          .latent_attention = true,
          .gating = ExpertsConfig::Gating::kSigmoid,
          .turn_enders = kDeepSeekTurnEnders};
}

// Those of one architecture are adjacent.
constexpr std::array kFamilies = {
    Family{.architecture = "glm-dsa",
           .model_type = "glm_moe_dsa",
           .gguf_rope_style = RopeStyle::kPairs,
           .default_norm_epsilon = 1e-5F,
           .default_groups = 1,
           .latent_attention = true,
           .indexer_rope_style = RopeStyle::kPairs,
           .gating = ExpertsConfig::Gating::kSigmoid,
           .turn_enders = kGlmTurnEnders},
    deepseek2("deepseek_v3", 1e-6F, std::nullopt),
    deepseek2("kimi_k2", 1e-6F, std::nullopt),
    deepseek2("glm4_moe_lite", 1e-5F, 1),
    Family{.architecture = "deepseek32",
           .model_type = "deepseek_v32",
           .gguf_rope_style = RopeStyle::kPairs,
           .latent_attention = true,
           .indexer_rope_style = RopeStyle::kHalves,
           .gating = ExpertsConfig::Gating::kSigmoid,
           .turn_enders = kDeepSeekTurnEnders},
    // The converter permutes Llama's query and key rows, which turns halves into pairs.
    Family{.architecture = "llama",
           .model_type = "llama",
           .gguf_rope_style = RopeStyle::kPairs,
           .gguf_rope_theta = 10000.0F,
           .default_context = 2048,
           .turn_enders = kLlamaTurnEnders},
    Family{.architecture = "qwen2",
           .model_type = "qwen2",
           .default_context = 32768,
           .qkv_bias = true,
           .turn_enders = kQwenTurnEnders},
    Family{.architecture = "qwen3",
           .model_type = "qwen3",
           .default_head_dim = 128,
           .default_context = 32768,
           .qk_norm = true,
           .turn_enders = kQwenTurnEnders},
    Family{.architecture = "qwen3moe",
           .model_type = "qwen3_moe",
           .default_context = 32768,
           .gating = ExpertsConfig::Gating::kSoftmax,
           .qk_norm = true,
           .turn_enders = kQwenTurnEnders},
};

}  // namespace

std::span<const Family> all_families() {
  return kFamilies;
}

}  // namespace tacit
