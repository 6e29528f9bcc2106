#include "checkpoint/family.h"

#include <array>

namespace tacit {
namespace {

constexpr auto kGlmTurnEnders =
    std::to_array<std::string_view>({"<|endoftext|>", "<|user|>", "<|observation|>"});
constexpr auto kQwenTurnEnders = std::to_array<std::string_view>({"<|im_end|>", "<|endoftext|>"});
// Many models with Llama's architecture, such as SmolLM2, use Qwen's markers.
constexpr auto kLlamaTurnEnders = std::to_array<std::string_view>(
    {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"});

constexpr std::array kFamilies = {
    Family{.architecture = "glm-dsa",
           .gguf_rope_style = RopeStyle::kPairs,
           .latent_attention = true,
           .indexer_rope_style = RopeStyle::kPairs,
           .experts = true,
           .turn_enders = kGlmTurnEnders},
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
};

}  // namespace

std::span<const Family> all_families() {
  return kFamilies;
}

}  // namespace tacit
