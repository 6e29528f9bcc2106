#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "base/float16.h"
#include "checkpoint/blocks/codebooks.h"
#include "checkpoint/blocks/fields.h"

// Plain floats, and blocks whose scales have one level. A 16-bit scale is an F16 unless marked.
namespace tacit {

struct BlockF32 {
  static constexpr const char* kName = "F32";
  static constexpr int kValues = 1;
  float stored;

  constexpr float value(int /*i*/, const Codebooks& /*books*/) const { return stored; }
};

struct BlockF16 {
  static constexpr const char* kName = "F16";
  static constexpr int kValues = 1;
  uint16_t bits;

  constexpr float value(int /*i*/, const Codebooks& /*books*/) const { return f16_to_float(bits); }
};

struct BlockBF16 {
  static constexpr const char* kName = "BF16";
  static constexpr int kValues = 1;
  uint16_t bits;

  constexpr float value(int /*i*/, const Codebooks& /*books*/) const { return bf16_to_float(bits); }
};

struct BlockQ10 {
  static constexpr const char* kName = "Q1_0";
  static constexpr int kValues = 128;
  uint16_t scale;
  std::array<uint8_t, 16> bits;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return f16_to_float(scale) * (2 * bit_field(bits[i / 8], i % 8, 1) - 1);
  }
};

// Five digits of base 3 to a byte, held as a fraction of 256 with the first digit highest.
struct BlockTQ10 {
  static constexpr const char* kName = "TQ1_0";
  static constexpr int kValues = 256;
  std::array<uint8_t, 52> digits;  // in groups of 32, 16 and 4 bytes
  uint16_t scale;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    const int first = i < 160 ? 0 : (i < 240 ? 32 : 48);
    const int bytes = i < 160 ? 32 : (i < 240 ? 16 : 4);
    int fraction = digits[first + i % bytes];
    for (int place = (i - 5 * first) / bytes; place > 0; --place) fraction = fraction * 3 % 256;
    return f16_to_float(scale) * ((fraction * 3 >> 8) - 1);
  }
};

struct BlockTQ20 {
  static constexpr const char* kName = "TQ2_0";
  static constexpr int kValues = 256;
  std::array<uint8_t, 64> codes;
  uint16_t scale;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return f16_to_float(scale) * (two_bits_at(codes, i) - 1);
  }
};

struct BlockQ40 {
  static constexpr const char* kName = "Q4_0";
  static constexpr int kValues = 32;
  uint16_t scale;
  std::array<uint8_t, 16> nibbles;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return f16_to_float(scale) * (nibble_at(nibbles, i) - 8);
  }
};

struct BlockQ41 {
  static constexpr const char* kName = "Q4_1";
  static constexpr int kValues = 32;
  uint16_t scale;
  uint16_t offset;
  std::array<uint8_t, 16> nibbles;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return f16_to_float(scale) * nibble_at(nibbles, i) + f16_to_float(offset);
  }
};

struct BlockQ50 {
  static constexpr const char* kName = "Q5_0";
  static constexpr int kValues = 32;
  uint16_t scale;
  std::array<uint8_t, 4> high_bits;
  std::array<uint8_t, 16> nibbles;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    const int code = nibble_at(nibbles, i) + 16 * bit_field(high_bits[i / 8], i % 8, 1);
    return f16_to_float(scale) * (code - 16);
  }
};

struct BlockQ51 {
  static constexpr const char* kName = "Q5_1";
  static constexpr int kValues = 32;
  uint16_t scale;
  uint16_t offset;
  std::array<uint8_t, 4> high_bits;
  std::array<uint8_t, 16> nibbles;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    const int code = nibble_at(nibbles, i) + 16 * bit_field(high_bits[i / 8], i % 8, 1);
    return f16_to_float(scale) * code + f16_to_float(offset);
  }
};

struct BlockQ80 {
  static constexpr const char* kName = "Q8_0";
  static constexpr int kValues = 32;
  uint16_t scale;
  std::array<int8_t, 32> codes;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return f16_to_float(scale) * codes[i];
  }
};

struct BlockIQ4NL {
  static constexpr const char* kName = "IQ4_NL";
  static constexpr int kValues = 32;
  uint16_t scale;
  std::array<uint8_t, 16> nibbles;

  constexpr float value(int i, const Codebooks& books) const {
    return f16_to_float(scale) * books.iq4_values[nibble_at(nibbles, i)];
  }
};

struct BlockMXFP4 {
  static constexpr const char* kName = "MXFP4";
  static constexpr int kValues = 32;
  uint8_t exponent;  // the scale is 2^(exponent - 127)
  std::array<uint8_t, 16> nibbles;

  // Unlike the scale itself, half of it is finite for every exponent.
  constexpr float half_scale() const {
    return std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1U) << 23);
  }
  constexpr float value(int i, const Codebooks& books) const {
    return half_scale() * (2 * books.e2m1_values[nibble_at(nibbles, i)]);
  }
};

// A tensor of these may also have a scale of its own.
struct BlockNVFP4 {
  static constexpr const char* kName = "NVFP4";
  static constexpr int kValues = 64;
  std::array<uint8_t, 4> scales;    // E4M3 with no sign, one for each 16 values
  std::array<uint8_t, 32> nibbles;  // of each 8 bytes, the low nibbles come before the high

  // The code that E4M3 keeps for NaN is zero here. ggml reads it as a number if the sign is set.
  constexpr float group_scale(int group) const {
    if (scales[group] == 0xff) return 480;
    return scales[group] == 0x7f ? 0 : e4m3_to_float(scales[group] & 0x7f);
  }
  constexpr float value(int i, const Codebooks& books) const {
    const int code = bit_field(nibbles[i / 16 * 8 + i % 8], i / 8 % 2, 4);
    return group_scale(i / 16) * books.e2m1_values[code];
  }
};

// Block-scaled FP8 from safetensors: one row of a tile, with the tile's scale.
struct BlockFP8 {
  static constexpr const char* kName = "FP8";
  static constexpr int kValues = 128;
  float scale;
  std::array<uint8_t, 128> codes;  // E4M3

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return e4m3_to_float(codes[i]) * scale;
  }
};

// Group-wise INT4 from safetensors, laid out as Q4_0.
struct BlockINT4 {
  static constexpr const char* kName = "INT4";
  static constexpr int kValues = 32;
  uint16_t scale;  // BF16
  std::array<uint8_t, 16> nibbles;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return bf16_to_float(scale) * (nibble_at(nibbles, i) - 8);
  }
};

// INT4 with a zero point, as in AWQ and GPTQ. Each 32 values are laid out as in Q4_0.
template <int kGroup>
struct BlockUINT4 {
  static constexpr const char* kName = kGroup == 32 ? "UINT4" : "UINT4_128";
  static constexpr int kValues = kGroup;
  static constexpr uint32_t kZeroMask = 15;

  // The scale as a float, with the zero point in the low bits that an F16 or BF16 leaves clear.
  uint32_t scale_and_zero;
  std::array<std::array<uint8_t, 16>, kGroup / 32> runs;

  constexpr float step() const { return std::bit_cast<float>(scale_and_zero & ~kZeroMask); }
  constexpr int zero() const { return static_cast<int>(scale_and_zero & kZeroMask); }

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return step() * (nibble_at(runs[i / 32], i % 32) - zero());
  }
};

}  // namespace tacit
