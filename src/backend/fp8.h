#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"

// A row of the FP8 cache: one E4M3 code for each value, zeros up to a multiple of 16 bytes, and in
// the last four of those a float32 scale. The scale is a power of two, so every value is exactly a
// BF16. One scale is enough because E4M3 keeps its precision over a range of 2^15.
namespace tacit {

constexpr int64_t fp8_row_bytes(int64_t width) {
  return round_up(width + 4, 16);
}

// A row with a value that is not finite reads back as all NaN.
void encode_fp8_row(std::span<const float> values, std::byte* row);

float fp8_row_scale(const std::byte* row, int64_t width);

}  // namespace tacit
