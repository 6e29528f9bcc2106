#pragma once

#include "backend/cpu/kernels/formats/format.h"
#include "checkpoint/codebooks.h"

// Decoders for checkpoint/blocks/grids.h. One look-up finds two vectors of the grid for each row,
// in the halves of its lane, and the compiler shares it among the quads that they cover.
namespace tacit::cpu::TACIT_ISA {

template <int kCodeBits>
TACIT_INLINE U32 centred(U32 signed_bytes) {
  return (U32)((U8)signed_bytes + uint8_t{1 << (kCodeBits - 1)});
}

// The codes of a quad, from the numbers of the two vectors of 8 that make its half of the run.
// `codes` has one for each level of the grid.
template <int kEntries>
TACIT_INLINE U32 from_grid(const Grid<kEntries, 2>& grid, U32 codes, U32 entries, int64_t quad) {
  const U32 packed = look_up_halves<kEntries>(&grid.entries, entries);
  const int64_t low = quad & 2;
  const U32 twice = pick_bytes(packed, low, low + 1, low, low + 1);
  // Two of the fields stay 2 bits too high, so the table has each level at 4 times its index too.
  const U32 table = look_up_bytes(codes, repeat_four({0x00020100, 1, 2, 0}));
  return look_up_bytes(table, twice >> quad % 2 * 4 & 0x0c0c0303);
}

// The same for vectors of 4, of which `entries` names those of quads 0 and 2, or 1 and 3, of 4.
template <int kEntries>
TACIT_INLINE U32 from_grid(const Grid<kEntries, 4>& grid, U32 codes, U32 entries, int64_t quad) {
  const U32 packed = look_up_halves<kEntries>(&grid.entries, entries);
  const U32 spread = quad % 4 < 2 ? (packed & 0xffff) | (packed << 12 & 0xffff0000)
                                  : packed >> 16 | (packed >> 4 & 0xffff0000);
  return look_up_bytes(codes, spread & 0x0f * kEachByte);
}

// For the grids of magnitudes, with signs as negate_where() takes them.
template <int kCodeBits, class GridType>
TACIT_INLINE U32 signed_codes(const GridType& grid, U32 entries, U32 signs, int64_t byte,
                              int64_t quad) {
  const U32 codes = centred<kCodeBits>(splat_table(&grid.levels));
  return negate_where<kCodeBits>(from_grid(grid, codes, entries, quad), signs, byte, quad);
}

// For the grid of -1, 0 and 1, in eighths. Each half of `downs` is 1 if its vector is shifted down.
TACIT_INLINE U32 shifted_codes(U32 entries, U32 downs, int64_t quad) {
  const U32 codes = centred<5>((U32)((U8)splat_table(&kCodebooks.iq1.levels) * 8 + 1));
  const int64_t low = quad & 2;
  return from_grid(kCodebooks.iq1, codes, entries, quad) -
         pick_bytes(2 * downs, low, low, low, low);
}

// The two bytes of a word that belong to a quad's half of the run, in the halves of a lane.
TACIT_INLINE U32 byte_pair(U32 bytes, int64_t quad) {
  const int64_t low = quad / 4 * 2;
  return pick_bytes(bytes, low, low, low + 1, low + 1) & 0x00ff00ff;
}

// Two fields of kBits bits, kStride apart, moved to bit 8 of each half of a lane.
template <int kBits, int kStride>
TACIT_INLINE U32 high_pair(U32 fields) {
  constexpr uint32_t kMask = ((1U << kBits) - 1) << 8;
  return (fields << 8 & kMask) | (fields << (24 - kStride) & kMask << 16);
}

// Sets the top bit of each byte that has an odd number of its other bits set.
TACIT_INLINE U32 with_eighth_signs(U32 sevens) {
  U32 parity = sevens ^ sevens << 4;
  parity ^= parity << 2;
  return sevens | ((parity ^ parity << 1) & 0x80 * kEachByte);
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
};

struct Iq1S : GridFormat {
  static constexpr int64_t kBytes = 50, kParts = 1, kCodeBits = 5;
  static constexpr int kDirectInputs = 0;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const auto group = (U32)block.field<16>(34, run);
    const U32 entries =
        byte_pair(block.word(2 + 4 * run), quad) | high_pair<3, 3>(group >> quad / 4 * 6);
    return shifted_codes(entries, group >> 15 | group >> 15 << 16, quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return odd_multiple(block.lone_f16(0) * 0.125F, block.field<16>(34, run) >> 12 & 7);
  }
};

struct Iq1M : GridFormat {
  static constexpr int64_t kBytes = 56, kParts = 2, kCodeBits = 5;
  static constexpr int kDirectInputs = 0;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const U32 high = high_pair<4, 4>((U32)block.field<8>(32, 2 * run + quad / 4));
    return shifted_codes(byte_pair(block.word(4 * run), quad) | high, high >> 11 & 0x10001, quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    const U32 nibbles = (block.word(48) >> 12 & 0x000f000f) | (block.word(52) >> 4 & 0x0f000f00);
    const F32 unit = f16_half(nibbles | nibbles >> 12, 0);
    const I32 fields = block.field<16>(48, run / 2);
    return odd_multiple(unit * 0.125F, fields >> (run % 2 * 2 + part) * 3 & 7);
  }
};

struct Iq2Xxs : GridFormat {
  static constexpr int64_t kBytes = 66, kParts = 1, kCodeBits = 7;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return signed_codes<kCodeBits>(kCodebooks.iq2_xxs, byte_pair(block.word(2 + 8 * run), quad),
                                   unpack_signs(block.word(6 + 8 * run)), quad / 2, quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return odd_multiple(block.lone_f16(0) * 0.125F, (I32)(block.word(6 + 8 * run) >> 28));
  }
};

struct Iq2Xs : GridFormat {
  static constexpr int64_t kBytes = 74, kParts = 2, kCodeBits = 7;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const U32 entries = block.word(2 + 8 * run + quad / 4 * 4);
    const U32 signs = with_eighth_signs(entries >> 9 & 0x007f007f);
    return signed_codes<kCodeBits>(kCodebooks.iq2_xs, entries, signs, quad & 2, quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    return odd_multiple(block.lone_f16(0) * 0.125F, block.field<4>(66, 2 * run + part));
  }
};

struct Iq2S : GridFormat {
  static constexpr int64_t kBytes = 82, kParts = 2, kCodeBits = 7;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const U32 high = high_pair<2, 2>((U32)block.field<4>(66, 2 * run + quad / 4));
    return signed_codes<kCodeBits>(kCodebooks.iq2_s,
                                   byte_pair(block.word(2 + 4 * run), quad) | high,
                                   block.word(34 + 4 * run), quad / 2, quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    return odd_multiple(block.lone_f16(0) * 0.125F, block.field<4>(74, 2 * run + part));
  }
};

struct Iq3Xxs : GridFormat {
  static constexpr int64_t kBytes = 98, kParts = 1, kCodeBits = 7;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const U32 entries = block.word(2 + 8 * run + quad / 4 * 4) >> quad % 2 * 8;
    return signed_codes<kCodeBits>(kCodebooks.iq3_xxs, entries,
                                   unpack_signs(block.word(66 + 4 * run)), quad / 2, quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return odd_multiple(block.lone_f16(0) * 0.25F, (I32)(block.word(66 + 4 * run) >> 28));
  }
};

struct Iq3S : GridFormat {
  static constexpr int64_t kBytes = 110, kParts = 1, kCodeBits = 5;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const U32 low = block.word(2 + 8 * run + quad / 4 * 4) >> quad % 2 * 8 & 0x00ff00ff;
    const U32 high = high_pair<1, 2>((U32)block.field<8>(66, run) >> (quad / 4 * 4 + quad % 2));
    return signed_codes<kCodeBits>(kCodebooks.iq3_s, low | high, block.word(74 + 4 * run), quad / 2,
                                   quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return odd_multiple(block.lone_f16(0), block.field<4>(106, run));
  }
};

}  // namespace tacit::cpu::TACIT_ISA
