#pragma once

#include <array>
#include <cstdint>

#include "base/float16.h"
#include "checkpoint/blocks/codebooks.h"
#include "checkpoint/blocks/fields.h"

// Blocks of 256 values, in groups that each scale their codes by a small multiple of an F16 unit.
namespace tacit {

struct BlockQ2K {
  static constexpr const char* kName = "Q2_K";
  static constexpr int kValues = 256;
  std::array<uint8_t, 16> scales;  // for each 16 values: the scale, and above it the minimum
  std::array<uint8_t, 64> codes;
  uint16_t scale_unit;
  uint16_t minimum_unit;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return f16_to_float(scale_unit) * bit_field(scales[i / 16], 0, 4) * two_bits_at(codes, i) -
           f16_to_float(minimum_unit) * bit_field(scales[i / 16], 1, 4);
  }
};

struct BlockQ3K {
  static constexpr const char* kName = "Q3_K";
  static constexpr int kValues = 256;
  std::array<uint8_t, 32> high_bits;
  std::array<uint8_t, 64> low_bits;
  std::array<uint8_t, 12> scales;  // 6 bits for each 16 values
  uint16_t scale_unit;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    const int group = i / 16;
    const int scale = bit_field(scales[group % 8], group / 8, 4) +
                      16 * bit_field(scales[8 + group % 4], group / 4, 2);
    const int code = two_bits_at(low_bits, i) + 4 * bit_field(high_bits[i % 32], i / 32, 1);
    return f16_to_float(scale_unit) * (scale - 32) * (code - 4);
  }
};

// Heads a Q4_K or Q5_K block: a 6-bit scale and a 6-bit minimum for each group of 32 values.
struct GroupScales {
  uint16_t scale_unit;
  uint16_t minimum_unit;
  std::array<uint8_t, 12> packed;

  constexpr float apply(int group, int code) const {
    return f16_to_float(scale_unit) * unpack(group, 0) * code -
           f16_to_float(minimum_unit) * unpack(group, 1);
  }

  // `part` is 0 for the scale and 1 for the minimum.
  constexpr int unpack(int group, int part) const {
    const uint8_t byte = packed[4 * part + group % 4];
    return group < 4 ? byte & 63 : bit_field(packed[4 + group], part, 4) + 16 * (byte >> 6);
  }
};

struct BlockQ4K {
  static constexpr const char* kName = "Q4_K";
  static constexpr int kValues = 256;
  GroupScales scales;
  std::array<uint8_t, 128> nibbles;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    return scales.apply(i / 32, bit_field(nibbles[i / 64 * 32 + i % 32], i / 32 % 2, 4));
  }
};

struct BlockQ5K {
  static constexpr const char* kName = "Q5_K";
  static constexpr int kValues = 256;
  GroupScales scales;
  std::array<uint8_t, 32> high_bits;
  std::array<uint8_t, 128> nibbles;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    const int low = bit_field(nibbles[i / 64 * 32 + i % 32], i / 32 % 2, 4);
    return scales.apply(i / 32, low + 16 * bit_field(high_bits[i % 32], i / 32, 1));
  }
};

struct BlockQ6K {
  static constexpr const char* kName = "Q6_K";
  static constexpr int kValues = 256;
  std::array<uint8_t, 128> nibbles;
  std::array<uint8_t, 64> high_bits;
  std::array<int8_t, 16> scales;
  uint16_t scale_unit;

  constexpr float value(int i, const Codebooks& /*books*/) const {
    const int low = bit_field(nibbles[i / 128 * 64 + i % 64], i / 64 % 2, 4);
    return f16_to_float(scale_unit) * scales[i / 16] * (low + 16 * two_bits_at(high_bits, i) - 32);
  }
};

struct BlockIQ4XS {
  static constexpr const char* kName = "IQ4_XS";
  static constexpr int kValues = 256;
  uint16_t scale_unit;
  uint16_t high_scales;               // 2 bits for each 32 values
  std::array<uint8_t, 4> low_scales;  // and 4 more
  std::array<uint8_t, 128> nibbles;

  constexpr float value(int i, const Codebooks& books) const {
    const int group = i / 32;
    const int scale =
        bit_field(low_scales[group / 2], group % 2, 4) + 16 * bit_field(high_scales, group, 2);
    return f16_to_float(scale_unit) * (scale - 32) * books.iq4_values[nibble_at(nibbles, i)];
  }
};

}  // namespace tacit
