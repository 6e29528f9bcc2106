#pragma once

#include <array>
#include <cstdint>

#include "base/float16.h"
#include "checkpoint/blocks/codebooks.h"
#include "checkpoint/blocks/fields.h"

// Blocks of 256 values that name vectors of 4 or 8 in a grid. A group's scale field s stands for
// 2s + 1 times an F16 unit.
namespace tacit {

constexpr float odd_multiple(uint16_t unit, int field) {
  return f16_to_float(unit) * (2 * field + 1);
}

// The sign of value i, among eight whose set bits mean negative.
constexpr int sign_at(int signs, int i) {
  return 1 - 2 * bit_field(signs, i % 8, 1);
}

// Adds to seven signs the eighth, which makes the number of negative ones even.
constexpr int complete_signs(int seven) {
  int parity = seven ^ seven >> 4;
  parity ^= parity >> 2;
  return seven | ((parity ^ parity >> 1) & 1) << 7;
}

// For 32 values: seven signs for each 8, and above those a 4-bit scale.
struct SignsAndScale {
  std::array<uint16_t, 2> halves;

  constexpr int scale() const { return halves[1] >> 12; }
  constexpr int sign(int i) const {
    const uint32_t word = halves[0] | uint32_t{halves[1]} << 16;
    return sign_at(complete_signs(bit_field(word, i / 8 % 4, 7)), i);
  }
};

struct BlockIQ1S {
  static constexpr const char* kName = "IQ1_S";
  static constexpr int kValues = 256;
  uint16_t scale_unit;
  std::array<uint8_t, 32> entries;
  std::array<uint16_t, 8> groups;  // 3 high bits for each of 4 entries, a scale, the shift's sign

  constexpr float value(int i, const Codebooks& books) const {
    const uint16_t group = groups[i / 32];
    const int entry = entries[i / 8] + 256 * bit_field(group, i / 8 % 4, 3);
    const float shift = group >> 15 != 0 ? -0.125F : 0.125F;
    return odd_multiple(scale_unit, bit_field(group, 4, 3)) * (books.iq1.at(entry, i % 8) + shift);
  }
};

struct BlockIQ1M {
  static constexpr const char* kName = "IQ1_M";
  static constexpr int kValues = 256;
  std::array<uint8_t, 32> entries;
  std::array<uint8_t, 16> high_bits;  // a nibble for each entry: 3 high bits and the shift's sign
  std::array<uint16_t, 4> scales;     // 3 bits for each 16 values, under a nibble of the unit

  constexpr uint16_t scale_unit() const {
    return static_cast<uint16_t>(scales[0] >> 12 | scales[1] >> 12 << 4 | scales[2] >> 12 << 8 |
                                 scales[3] >> 12 << 12);
  }
  constexpr float value(int i, const Codebooks& books) const {
    const int high = bit_field(high_bits[i / 16], i / 8 % 2, 4);
    const float shift = high >= 8 ? -0.125F : 0.125F;
    return odd_multiple(scale_unit(), bit_field(scales[i / 64], i / 16 % 4, 3)) *
           (books.iq1.at(entries[i / 8] + 256 * (high & 7), i % 8) + shift);
  }
};

struct BlockIQ2XXS {
  static constexpr const char* kName = "IQ2_XXS";
  static constexpr int kValues = 256;
  struct Group {
    std::array<uint8_t, 4> entries;
    SignsAndScale fields;
  };
  uint16_t scale_unit;
  std::array<Group, 8> groups;

  constexpr float value(int i, const Codebooks& books) const {
    const Group& group = groups[i / 32];
    return odd_multiple(scale_unit, group.fields.scale()) * 0.125F *
           books.iq2_xxs.at(group.entries[i / 8 % 4], i % 8) * group.fields.sign(i);
  }
};

struct BlockIQ2XS {
  static constexpr const char* kName = "IQ2_XS";
  static constexpr int kValues = 256;
  uint16_t scale_unit;
  std::array<uint16_t, 32> entries;  // 9 bits, and above them seven signs
  std::array<uint8_t, 8> scales;     // a nibble for each 16 values

  constexpr float value(int i, const Codebooks& books) const {
    const uint16_t entry = entries[i / 8];
    return odd_multiple(scale_unit, bit_field(scales[i / 32], i / 16 % 2, 4)) * 0.125F *
           books.iq2_xs.at(entry & 511, i % 8) * sign_at(complete_signs(entry >> 9), i);
  }
};

struct BlockIQ2S {
  static constexpr const char* kName = "IQ2_S";
  static constexpr int kValues = 256;
  uint16_t scale_unit;
  std::array<uint8_t, 32> entries;
  std::array<uint8_t, 32> signs;
  std::array<uint8_t, 8> high_bits;  // 2 for each entry
  std::array<uint8_t, 8> scales;     // a nibble for each 16 values

  constexpr float value(int i, const Codebooks& books) const {
    const int entry = entries[i / 8] + 256 * bit_field(high_bits[i / 32], i / 8 % 4, 2);
    return odd_multiple(scale_unit, bit_field(scales[i / 32], i / 16 % 2, 4)) * 0.125F *
           books.iq2_s.at(entry, i % 8) * sign_at(signs[i / 8], i);
  }
};

struct BlockIQ3XXS {
  static constexpr const char* kName = "IQ3_XXS";
  static constexpr int kValues = 256;
  uint16_t scale_unit;
  std::array<uint8_t, 64> entries;
  std::array<SignsAndScale, 8> groups;

  constexpr float value(int i, const Codebooks& books) const {
    const SignsAndScale& group = groups[i / 32];
    return odd_multiple(scale_unit, group.scale()) * 0.25F *
           books.iq3_xxs.at(entries[i / 4], i % 4) * group.sign(i);
  }
};

struct BlockIQ3S {
  static constexpr const char* kName = "IQ3_S";
  static constexpr int kValues = 256;
  uint16_t scale_unit;
  std::array<uint8_t, 64> entries;
  std::array<uint8_t, 8> high_bits;  // 1 for each entry
  std::array<uint8_t, 32> signs;
  std::array<uint8_t, 4> scales;  // a nibble for each 32 values

  constexpr float value(int i, const Codebooks& books) const {
    const int entry = entries[i / 4] + 256 * bit_field(high_bits[i / 32], i / 4 % 8, 1);
    return odd_multiple(scale_unit, bit_field(scales[i / 64], i / 32 % 2, 4)) *
           books.iq3_s.at(entry, i % 4) * sign_at(signs[i / 8], i);
  }
};

}  // namespace tacit
