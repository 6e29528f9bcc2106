#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// One head of a slot in the FP8 cache: an E4M3 code for each value, then a float32 scale. The scale
// is a power of two, so every value is exactly a BF16. One scale is enough because E4M3 keeps its
// precision over a range of 2^15.
namespace tacit {

constexpr int64_t fp8_row_bytes(int64_t width) {
  return width + 4;
}

// A row with a value that is not finite reads back as all NaN.
void encode_fp8_row(std::span<const float> values, std::byte* row);

float fp8_row_scale(const std::byte* row, int64_t width);

}  // namespace tacit
