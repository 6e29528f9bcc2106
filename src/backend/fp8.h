#pragma once

#include <algorithm>
#include <bit>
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

// Orders magnitudes, with infinity and NaN above the rest.
constexpr uint32_t magnitude_bits(float value) {
  return std::bit_cast<uint32_t>(value) & 0x7fffffff;
}

// A row's scale, from the largest magnitude_bits() of its values. NaN if that is not finite.
constexpr float fp8_scale(uint32_t largest) {
  constexpr float kLargestCode = 448;
  if (largest >= 0x7f800000) return std::bit_cast<float>(0x7fc00000);
  largest = std::max(largest, magnitude_bits(0x1p-100F));  // keeps the scale and its inverse normal
  const auto scale = std::bit_cast<float>(((largest >> 23) - 8) << 23);
  return std::bit_cast<float>(largest) > scale * kLargestCode ? 2 * scale : scale;
}

// Rounds to nearest, ties to even. Under a NaN scale every code is 0.
constexpr std::byte fp8_code(float value, float inverse_scale) {
  const float scaled = value * inverse_scale;
  const uint32_t sign = std::bit_cast<uint32_t>(scaled) >> 31 << 7;
  const uint32_t bits = magnitude_bits(scaled);
  if (bits > 0x7f800000) return {};
  if (bits < magnitude_bits(0x1p-6F)) {
    // The last place of this sum is 2^-9, the step between subnormal codes.
    const float sum = std::bit_cast<float>(bits) + 0x1p14F;
    return static_cast<std::byte>(sign | (std::bit_cast<uint32_t>(sum) & 15));
  }
  const uint32_t rounded = (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
  return static_cast<std::byte>(sign | (rounded - ((127 - 7) << 3)));
}

// A row with a value that is not finite reads back as all NaN.
void encode_fp8_row(std::span<const float> values, std::byte* row);

float fp8_row_scale(const std::byte* row, int64_t width);

}  // namespace tacit
