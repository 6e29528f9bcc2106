#include "backend/fp8.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tacit {
namespace {

constexpr float kLargestCode = 448;
constexpr float kSmallestNormalCode = 0x1p-6F;

// Rounds to nearest, ties to even. The magnitude is at most kLargestCode.
std::byte to_e4m3(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 31 << 7;
  const float magnitude = std::abs(value);
  if (magnitude < kSmallestNormalCode) {
    // The last place of this sum is 2^-9, the step between subnormal codes.
    return static_cast<std::byte>(sign | (std::bit_cast<uint32_t>(magnitude + 0x1p14F) & 15));
  }
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  const uint32_t rounded = (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
  return static_cast<std::byte>(sign | (rounded - ((127 - 7) << 3)));
}

float choose_scale(std::span<const float> values) {
  float largest = 0x1p-100F;  // keeps the scale and its inverse normal
  for (const float value : values) {
    if (!std::isfinite(value)) return std::numeric_limits<float>::quiet_NaN();
    largest = std::max(largest, std::abs(value));
  }
  const float scale = std::ldexp(1.0F, std::ilogb(largest) - 8);
  return largest > scale * kLargestCode ? 2 * scale : scale;
}

}  // namespace

void encode_fp8_row(std::span<const float> values, std::byte* row) {
  const float scale = choose_scale(values);
  const float inverse = 1 / scale;
  std::memcpy(row + values.size(), &scale, sizeof scale);
  std::ranges::transform(values, row, [&](float value) {
    return std::isnan(scale) ? std::byte{0} : to_e4m3(value * inverse);
  });
}

float fp8_row_scale(const std::byte* row, int64_t width) {
  float scale = 0;
  std::memcpy(&scale, row + width, sizeof scale);
  return scale;
}

}  // namespace tacit
