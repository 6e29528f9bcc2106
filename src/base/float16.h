#pragma once

#include <bit>
#include <cstdint>

// Scalar conversions for the 16-bit float formats and E4M3, which are held as their bits.
namespace tacit {

constexpr float bf16_to_float(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

// Rounds to nearest, ties to even. A NaN stays a NaN.
constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return static_cast<uint16_t>(bits >> 16 | 0x40);
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

constexpr float f16_to_float(uint16_t bits) {
  const uint32_t sign = uint32_t{bits} >> 15 << 31;
  const uint32_t magnitude = uint32_t{bits} << 17 >> 4;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | magnitude);
  // The product corrects the exponent's bias, and normalises a subnormal on the way.
  return std::bit_cast<float>(sign | magnitude) * 0x1p112f;
}

constexpr float e4m3_to_float(uint8_t bits) {
  const uint32_t sign = uint32_t{bits} >> 7 << 31;
  const uint32_t magnitude = bits & 0x7fU;
  if (magnitude == 0x7f) return std::bit_cast<float>(sign | 0x7fc00000);
  if (magnitude < 8) return static_cast<float>(magnitude) * (sign != 0 ? -0x1p-9F : 0x1p-9F);
  return std::bit_cast<float>(sign | ((magnitude << 20) + (120 << 23)));
}

// Cuts off the low bits. The value must be within F16's range.
inline uint16_t truncate_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value * 0x1p-112F);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
}

}  // namespace tacit
