#pragma once

#include "backend/cpu/kernels/formats/format.h"
#include "checkpoint/blocks/codebooks.h"

// Decoders for checkpoint/blocks/simple.h.
namespace tacit::cpu::TACIT_ISA {

// Centred codes under one F16 scale, which lies alone at kScaleOffset.
template <int64_t kScaleOffset = 0>
struct OneScale : Format {
  static constexpr int64_t kParts = 1;
  static constexpr bool kCentred = true;

  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t /*part*/) {
    return block.lone_f16(kScaleOffset);
  }
};

// Blocks of one run that start with an F16 scale and an F16 offset.
struct ScaleAndOffset : Format {
  static constexpr int64_t kRuns = 1, kParts = 1;
  static constexpr bool kCentred = false;

  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t /*part*/) {
    return f16_half(block.word(0), 0);
  }
  TACIT_INLINE static F32 minimum(Block block, int64_t /*run*/, int64_t /*part*/) {
    return -f16_half(block.word(0), 1);
  }
};

// From a word of fifth bits at `offset`, and the nibbles after it.
TACIT_INLINE U32 five_bits(Block block, int64_t offset, int64_t quad) {
  // The product moves bit i of a nibble to bit 4 of byte i.
  const U32 high = (block.word(offset) >> 4 * quad & 15) * 0x02040810 & 0x10 * kEachByte;
  return nibbles(block, offset + 4, quad) | high;
}

TACIT_INLINE U32 iq4_codes(U32 indices) {
  return look_up_bytes(splat_table(&kCodebooks.iq4_values) ^ 0x80 * kEachByte, indices);
}

// Twice each E2M1 value, which is a whole number, plus 16.
TACIT_INLINE U32 e2m1_codes(U32 indices) {
  static constexpr uint8_t kCodes[] = {16, 17, 18, 19, 20, 22, 24, 28,
                                       16, 15, 14, 13, 12, 10, 8,  4};
  return look_up_bytes(splat_table(kCodes), indices);
}

struct Q10 : OneScale<> {
  static constexpr int64_t kBytes = 18, kRuns = 4, kCodeBits = 2;
  static constexpr int kDirectInputs = 0;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return negate_where<kCodeBits>(kEachByte - U32{},
                                   repeat_byte(block.word(2 + 4 * run), quad / 2), quad);
  }
};

struct Tq10 : OneScale<52> {
  static constexpr int64_t kBytes = 54, kRuns = 8, kCodeBits = 2;
  static constexpr int kDirectInputs = 0;
  static constexpr bool kUnrollsRuns = true;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const int64_t i = run * kRunValues + 4 * quad;
    const int64_t first = i < 160 ? 0 : (i < 240 ? 32 : 48);
    const int64_t bytes = i < 160 ? 32 : (i < 240 ? 16 : 4);
    constexpr uint16_t kPowers[] = {1, 3, 9, 27, 81};
    const uint16_t power = kPowers[(i - 5 * first) / bytes];
    const auto pairs = (U16)block.word(first + i % bytes);
    const auto fractions = (U8)((pairs * power & 0xff) | (pairs & 0xff00) * power);
    return (U32)(1 - (fractions > 85) - (fractions > 170));  // a true comparison is -1
  }
};

struct Tq20 : OneScale<64> {
  static constexpr int64_t kBytes = 66, kRuns = 8, kCodeBits = 3;
  static constexpr int kDirectInputs = 0;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return bit_pairs(block, 0, run, quad) + 3 * kEachByte;
  }
};

struct Q40 : OneScale<> {
  static constexpr int64_t kBytes = 18, kRuns = 1, kCodeBits = 4;
  static constexpr int kDirectInputs = kMostDirectInputs;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return nibbles(block, 2, quad);
  }
};

struct Int4 : Q40 {
  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t /*part*/) {
    return bf16_half(widen(block.lone_half(0)), 0);
  }
};

template <int64_t kGroupRuns>
struct Uint4 : Format {
  static constexpr int64_t kBytes = 4 + 16 * kGroupRuns, kRuns = kGroupRuns;
  static constexpr int64_t kParts = 1, kCodeBits = 4;
  static constexpr bool kCentred = false;
  static constexpr int kDirectInputs = kMostDirectInputs;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return nibbles(block, 4 + 16 * run, quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t /*part*/) {
    return (F32)(block.word(0) & ~15U);
  }
  TACIT_INLINE static F32 minimum(Block block, int64_t run, int64_t part) {
    return scale(block, run, part) * to_float(block.field<4>(0, 0));
  }
};

struct Q41 : ScaleAndOffset {
  static constexpr int64_t kBytes = 20, kCodeBits = 4;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return nibbles(block, 4, quad);
  }
};

struct Q50 : OneScale<> {
  static constexpr int64_t kBytes = 22, kRuns = 1, kCodeBits = 5;
  static constexpr int kDirectInputs = kMostDirectInputs;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return five_bits(block, 2, quad);
  }
};

struct Q51 : ScaleAndOffset {
  static constexpr int64_t kBytes = 24, kCodeBits = 5;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return five_bits(block, 4, quad);
  }
};

// It is bytes and scales as it stands, so decoding it first would gain nothing.
struct Q80 : OneScale<> {
  static constexpr int64_t kBytes = 34, kRuns = 1, kCodeBits = 8;
  static constexpr int kDirectInputs = kInt8TileInputs;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return block.word(2 + 4 * quad) ^ 0x80 * kEachByte;
  }
};

struct Iq4Nl : OneScale<> {
  static constexpr int64_t kBytes = 18, kRuns = 1, kCodeBits = 8;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return iq4_codes(nibbles(block, 2, quad));
  }
};

struct Mxfp4 : Format {
  static constexpr int64_t kBytes = 17, kRuns = 1, kParts = 1, kCodeBits = 5;
  static constexpr bool kCentred = true;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return e2m1_codes(nibbles(block, 1, quad));
  }
  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t /*part*/) {
    // 2^(exponent - 128), which is subnormal for the lowest two. Above 2^104, far beyond any
    // weight, the int8 tiles overflow.
    const I32 exponent = block.lone_byte(0);
    return (F32)larger((exponent - 1) * (1 << 23), (exponent + 1) * (1 << 21));
  }
};

struct Nvfp4 : Format {
  static constexpr int64_t kBytes = 36, kRuns = 2, kParts = 2, kCodeBits = 5;
  static constexpr bool kCentred = true, kUnrollsRuns = true;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const U32 pairs = block.word(4 + 16 * run + quad / 4 * 8 + quad % 2 * 4);
    return e2m1_codes(byte_fields<4>(pairs, quad / 2 % 2 * 4));
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    const auto bytes = (U8)block.word(0);
    const auto scales = (U32)(bytes == 0x7f ? U8{} : bytes);
    // Half of the scale, if it is normal. If not, its leading 1 is taken off again, and the smaller
    // is right either way. No subnormal float arises, which some processors are very slow on.
    const auto normal = (F32)(((scales >> 8 * (2 * run + part) & 0x7f) << 20) + (119 << 23));
    return smaller(normal, multiply_add(normal, splat(2), splat(-0x1p-7F)));
  }
};

}  // namespace tacit::cpu::TACIT_ISA
