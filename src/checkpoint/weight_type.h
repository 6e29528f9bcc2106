#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tacit {

// How a tensor's values are stored. The names are GGUF's, and blocks.h gives the layouts.
enum class WeightType {
  kF32,
  kF16,
  kBF16,
  kQ1_0,
  kTQ1_0,
  kTQ2_0,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ8_0,
  kQ2_K,
  kQ3_K,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kIQ1_S,
  kIQ1_M,
  kIQ2_XXS,
  kIQ2_XS,
  kIQ2_S,
  kIQ3_XXS,
  kIQ3_S,
  kIQ4_NL,
  kIQ4_XS,
  kMXFP4,
  kNVFP4,
  // Not in GGUF: safetensors weights are assembled into these, with their scales.
  kFP8,
  kINT4,
  kUINT4,
  kUINT4_128,
};
inline constexpr int kWeightTypes = static_cast<int>(WeightType::kUINT4_128) + 1;

// A row is a whole number of blocks. The float types have blocks of one value.
struct BlockLayout {
  std::string_view name;
  int64_t values = 0;
  int64_t bytes = 0;
};

std::span<const WeightType> all_weight_types();

const BlockLayout& block_layout(WeightType type);

// The type whose layout has this name. safetensors spells the float types as GGUF does.
std::optional<WeightType> find_weight_type(std::string_view name);

// The size of `values` values, a whole number of blocks.
int64_t stored_bytes(WeightType type, int64_t values);

// Decodes out.size() values, a whole number of blocks, exactly. `blocks` needs no alignment.
void decode_weights(WeightType type, const std::byte* blocks, std::span<float> out);

}  // namespace tacit
