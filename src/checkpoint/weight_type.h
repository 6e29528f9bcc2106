#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tacit {

// How a tensor's values are stored. The names are GGUF's.
enum class WeightType { kF32, kF16, kBF16, kQ5_0, kQ8_0, kQ4_K, kQ5_K, kQ6_K };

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
