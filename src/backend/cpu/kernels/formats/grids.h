#pragma once

#include "backend/cpu/kernels/formats/format.h"
#include "checkpoint/blocks/codebooks.h"

// Decoders for checkpoint/blocks/grids.h. One look-up finds two vectors of the grid for each row,
// in the halves of its lane.
namespace tacit::cpu::TACIT_ISA {

// The codes of half a run.
struct Quads {
  U32 codes[kHalfQuads];
};

// A table of the code for each level of a grid.
template <int kCodeBits, class GridType>
TACIT_INLINE U32 level_codes(const GridType& grid, uint8_t factor = 1) {
  return (U32)((U8)splat_table(&grid.levels) * factor + uint8_t{1 << (kCodeBits - 1)});
}

// From two vectors of 8, which the halves of `entries` name.
template <int kEntries>
TACIT_INLINE Quads from_grid(const Grid<kEntries, 2>& grid, U32 levels, U32 entries) {
  const U32 packed = look_up_halves<kEntries>(&grid.entries, entries);
  // Two of the fields stay 2 bits too high, so the table has each level at 4 times its index too.
  const U32 table = look_up_bytes(levels, repeat_four({0x00020100, 1, 2, 0}));
  Quads quads;
  TACIT_UNROLL
  for (int64_t quad = 0; quad < kHalfQuads; ++quad) {
    const int64_t low = quad & 2;
    const U32 twice = pick_bytes(packed, low, low + 1, low, low + 1);
    quads.codes[quad] = look_up_bytes(table, twice >> quad % 2 * 4 & 0x0c0c0303);
  }
  return quads;
}

// From four vectors of 4: the halves of `even` name the first and third, and `odd` the others.
template <int kEntries>
TACIT_INLINE Quads from_grid(const Grid<kEntries, 4>& grid, U32 levels, U32 even, U32 odd) {
  Quads quads;
  TACIT_UNROLL
  for (int64_t quad = 0; quad < 2; ++quad) {
    const U32 packed = look_up_halves<kEntries>(&grid.entries, quad == 0 ? even : odd);
    const U32 low = look_up_bytes(levels, byte_fields<4>(packed, 0));
    const U32 high = look_up_bytes(levels, byte_fields<4>(packed, 4));
    quads.codes[quad] = (low & 0xffff) | high << 16;
    quads.codes[quad + 2] = low >> 16 | (high & 0xffff0000);
  }
  return quads;
}

// For the grids of magnitudes. Bytes `first` and `second` of `signs` have a bit for each value.
template <int kCodeBits, class GridType, class... Entries>
TACIT_INLINE Quads signed_codes(const GridType& grid, U32 signs, int64_t first, int64_t second,
                                Entries... entries) {
  Quads quads = from_grid(grid, level_codes<kCodeBits>(grid), entries...);
  TACIT_UNROLL
  for (int64_t quad = 0; quad < kHalfQuads; ++quad) {
    quads.codes[quad] = negate_where<kCodeBits>(
        quads.codes[quad], repeat_byte(signs, quad < 2 ? first : second), quad);
  }
  return quads;
}

// For the grid of -1, 0 and 1, in eighths and in 5 bits. Each half of `downs` is 1 if its vector is
// shifted down by an eighth, rather than up.
TACIT_INLINE Quads shifted_codes(U32 entries, U32 downs) {
  Quads quads = from_grid(kCodebooks.iq1, level_codes<5>(kCodebooks.iq1, 8) + kEachByte, entries);
  TACIT_UNROLL
  for (int64_t quad = 0; quad < kHalfQuads; ++quad)
    quads.codes[quad] -= repeat_byte(2 * downs, quad & 2);
  return quads;
}

// The first or last two bytes of each lane, in its halves.
TACIT_INLINE U32 byte_pair(U32 bytes, int64_t half) {
  return pick_bytes(bytes, 2 * half, 0, 2 * half + 1, 0) & 0x00ff00ff;
}

// Two fields of kBits bits, kStride apart, moved to bit 8 of each half of a lane.
template <int kBits, int kStride>
TACIT_INLINE U32 high_pair(I32 fields) {
  constexpr uint32_t kMask = ((1U << kBits) - 1) << 8;
  return ((U32)fields << 8 & kMask) | ((U32)fields << (24 - kStride) & kMask << 16);
}

// Sets the top bit of each byte that has an odd number of its other bits set.
TACIT_INLINE U32 with_eighth_signs(U32 sevens) {
  const U32 parities = repeat_four({0x00808000, 0x80000080, 0x80000080, 0x00808000});
  return sevens | look_up_bytes(parities, byte_fields<4>(sevens ^ sevens >> 4, 0));
}

// A run's signs, from four fields of 7 bits.
TACIT_INLINE U32 unpack_signs(U32 fields) {
  const U32 halves = (fields & 0x3fff) | (fields << 2 & 0x3fff0000);
  return with_eighth_signs((halves & 0x007f007f) | (halves << 1 & 0x7f007f00));
}

TACIT_INLINE F32 odd_multiple(F32 unit, I32 field) {
  return multiply_add(to_float(field), unit + unit, unit);
}

struct GridFormat : Format {
  static constexpr int64_t kRuns = 8;
  static constexpr bool kCentred = true;
  // With narrower vectors, look-ups leave a tile too few registers.
  static constexpr int kDirectInputs = kLanes == 16 ? 2 : 0;

  TACIT_INLINE static U32 codes(const Quads& quads, int64_t /*run*/, int64_t quad) {
    return quads.codes[quad % kHalfQuads];
  }
};

struct Iq1S : GridFormat {
  static constexpr int64_t kBytes = 50, kParts = 1, kCodeBits = 5;

  TACIT_INLINE static Quads read(Block block, int64_t run, int64_t half) {
    const I32 group = block.field<16>(34, run);
    const auto down = (U32)(group >> 15);
    return shifted_codes(
        byte_pair(block.word(2 + 4 * run), half) | high_pair<3, 3>(group >> 6 * half),
        down | down << 16);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return odd_multiple(block.lone_f16(0) * 0.125F, block.field<16>(34, run) >> 12 & 7);
  }
};

struct Iq1M : GridFormat {
  static constexpr int64_t kBytes = 56, kParts = 2, kCodeBits = 5;

  TACIT_INLINE static Quads read(Block block, int64_t run, int64_t half) {
    const U32 high = high_pair<4, 4>(block.field<16>(32, run) >> 8 * half);
    return shifted_codes(byte_pair(block.word(4 * run), half) | high, high >> 11 & 0x10001);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    const U32 pieces = (block.word(48) >> 12 & 0x000f000f) | (block.word(52) >> 4 & 0x0f000f00);
    const F32 unit = f16_half(pieces | pieces >> 12, 0);
    const I32 fields = block.field<16>(48, run / 2);
    return odd_multiple(unit * 0.125F, fields >> (run % 2 * 2 + part) * 3 & 7);
  }
};

struct Iq2Xxs : GridFormat {
  static constexpr int64_t kBytes = 66, kParts = 1, kCodeBits = 7;

  TACIT_INLINE static Quads read(Block block, int64_t run, int64_t half) {
    return signed_codes<kCodeBits>(kCodebooks.iq2_xxs, unpack_signs(block.word(6 + 8 * run)),
                                   2 * half, 2 * half + 1,
                                   byte_pair(block.word(2 + 8 * run), half));
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return odd_multiple(block.lone_f16(0) * 0.125F, (I32)(block.word(6 + 8 * run) >> 28));
  }
};

struct Iq2Xs : GridFormat {
  static constexpr int64_t kBytes = 74, kParts = 2, kCodeBits = 7;

  TACIT_INLINE static Quads read(Block block, int64_t run, int64_t half) {
    const U32 entries = block.word(2 + 8 * run + 4 * half);
    const U32 signs = with_eighth_signs((U32)((U16)entries >> 9));
    return signed_codes<kCodeBits>(kCodebooks.iq2_xs, signs, 0, 2, entries);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    return odd_multiple(block.lone_f16(0) * 0.125F, block.field<8>(66, run) >> 4 * part & 15);
  }
};

struct Iq2S : GridFormat {
  static constexpr int64_t kBytes = 82, kParts = 2, kCodeBits = 7;

  TACIT_INLINE static Quads read(Block block, int64_t run, int64_t half) {
    const U32 high = high_pair<2, 2>(block.field<8>(66, run) >> 4 * half);
    return signed_codes<kCodeBits>(kCodebooks.iq2_s, block.word(34 + 4 * run), 2 * half,
                                   2 * half + 1, byte_pair(block.word(2 + 4 * run), half) | high);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    return odd_multiple(block.lone_f16(0) * 0.125F, block.field<8>(74, run) >> 4 * part & 15);
  }
};

struct Iq3Xxs : GridFormat {
  static constexpr int64_t kBytes = 98, kParts = 1, kCodeBits = 7;

  TACIT_INLINE static Quads read(Block block, int64_t run, int64_t half) {
    const U32 entries = block.word(2 + 8 * run + 4 * half);
    return signed_codes<kCodeBits>(kCodebooks.iq3_xxs, unpack_signs(block.word(66 + 4 * run)),
                                   2 * half, 2 * half + 1, entries, entries >> 8);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return odd_multiple(block.lone_f16(0) * 0.25F, (I32)(block.word(66 + 4 * run) >> 28));
  }
};

struct Iq3S : GridFormat {
  static constexpr int64_t kBytes = 110, kParts = 1, kCodeBits = 5;

  TACIT_INLINE static Quads read(Block block, int64_t run, int64_t half) {
    const U32 low = block.word(2 + 8 * run + 4 * half);
    const I32 high = block.field<8>(66, run) >> 4 * half;
    return signed_codes<kCodeBits>(kCodebooks.iq3_s, block.word(74 + 4 * run), 2 * half,
                                   2 * half + 1, (low & 0x00ff00ff) | high_pair<1, 2>(high),
                                   (low >> 8 & 0x00ff00ff) | high_pair<1, 2>(high >> 1));
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return odd_multiple(block.lone_f16(0), block.field<4>(106, run));
  }
};

}  // namespace tacit::cpu::TACIT_ISA
