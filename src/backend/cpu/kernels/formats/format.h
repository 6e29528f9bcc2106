#pragma once

#include "backend/cpu/kernels/tiling.h"

// What the decoder of a quantised weight type provides. Each is written for all instruction sets at
// once, and checkpoint/blocks.h has the layout that it reads.
//
// A stored block of kBytes holds kRuns runs of 32 values, and a run is 8 quads. codes() gives the
// four bytes of a quad for the row in each lane, each a code of kCodeBits bits. A run has kParts
// equal parts, each with a scale() of at most 22 significant bits, and then
//
//   kCentred:   value = scale * (code - 2^(kCodeBits - 1))
//   otherwise:  value = scale * code - minimum()
namespace tacit::cpu::TACIT_ISA {

inline constexpr int64_t kRunQuads = kRunValues / 4;
inline constexpr int64_t kHalfQuads = kRunQuads / 2;

// One block of kLanes rows of a strip. Offsets are those of the block as it is stored in a file.
struct Block {
  const std::byte* words;
  const std::byte* halves;
  const std::byte* bytes;

  // Vector number `vector` of the block that starts at `start`.
  TACIT_INLINE static Block at(const std::byte* start, int64_t vector) {
    return Block{start, start, start}.beside(vector);
  }
  TACIT_INLINE Block beside(int64_t vectors) const {
    return {words + vectors * kVectorBytes, halves + vectors * 2 * kLanes,
            bytes + vectors * kLanes};
  }
  TACIT_INLINE Block after(int64_t block_bytes) const {
    const int64_t step = block_bytes * kStripRows;
    return {words + step, halves + step, bytes + step};
  }

  TACIT_INLINE U32 word(int64_t offset) const { return load<U32>(words + offset * kStripRows); }

  // Field `index` of kBits bits, counted through the words from `offset` on.
  template <int kBits>
  TACIT_INLINE I32 field(int64_t offset, int64_t index) const {
    const auto bit = static_cast<uint32_t>(index * kBits);
    return (I32)(word(offset + int64_t{bit / 32} * 4) >> bit % 32 & ((1U << kBits) - 1));
  }

  TACIT_INLINE Halves lone_half(int64_t offset) const {
    return load<Halves>(halves + offset * kStripRows);
  }
  TACIT_INLINE F32 lone_f16(int64_t offset) const { return f16_to_float(lone_half(offset)); }
  TACIT_INLINE I32 lone_byte(int64_t offset) const {
    return (I32)widen(load_signed_bytes(bytes + offset * kStripRows)) & 255;
  }
};

// What a format may leave unsaid.
struct Format {
  // Tiles of up to this many inputs are compiled for the stored form. Others use Decoded.
  static constexpr int kDirectInputs = 2;

  // Whether the loop over runs is unrolled, which pays where codes() shifts or branches by the run.
  static constexpr bool kUnrollsRuns = false;

  // Whether each pair of runs has its low nibbles in bytes of its own, which follow the last
  // pair's.
  static constexpr bool kPairsInOrder = false;

  // What codes() takes for the quads of one half of a run: here goes any work that they share.
  TACIT_INLINE static Block read(Block block, int64_t /*run*/, int64_t /*half*/) { return block; }
};

// The most inputs for which decoding within the tile beats decoding beforehand.
inline constexpr int kMostDirectInputs = kInt8TileInputs - 2;

// With kByPairs, each load of the loop moves on by a short step, which the processor foresees.
template <class Stored, bool kByPairs = false, class Body>
TACIT_INLINE void for_each_run(const Body& body) {
  if constexpr (kByPairs) {
#pragma GCC unroll 1
    for (uint32_t pair = 0; pair < Stored::kRuns / 2; ++pair) {
      body(int64_t{pair} * 2);
      body(int64_t{pair} * 2 + 1);
    }
  } else if constexpr (Stored::kUnrollsRuns) {
    TACIT_UNROLL
    for (int64_t run = 0; run < Stored::kRuns; ++run) body(run);
  } else {
    for (int64_t run = 0; run < Stored::kRuns; ++run) body(run);
  }
}

inline constexpr uint32_t kEachByte = 0x01010101;

// Takes kBits bits from bit `from` of each byte, and puts them at bit `to`.
template <int kBits>
TACIT_INLINE U32 byte_fields(U32 bytes, int64_t from, int64_t to = 0) {
  const U32 moved = from >= to ? bytes >> (from - to) : bytes << (to - from);
  return moved & (((1U << kBits) - 1) * kEachByte << to);
}

// From 16 bytes at `offset` whose low nibbles come before their high ones.
TACIT_INLINE U32 nibbles(Block block, int64_t offset, int64_t quad) {
  return byte_fields<4>(block.word(offset + quad % 4 * 4), quad / 4 * 4);
}

// From 64 bytes at `offset`, of which each 32 hold two bits for each of four runs.
TACIT_INLINE U32 bit_pairs(Block block, int64_t offset, int64_t run, int64_t quad, int64_t to = 0) {
  return byte_fields<2>(block.word(offset + run / 4 * 32 + 4 * quad), run % 4 * 2, to);
}

// Each byte of `signs` has a bit for each value of an even quad and of the next. Mirrors about the
// centre the codes whose bit is set.
template <int kCodeBits>
TACIT_INLINE U32 negate_where(U32 codes, U32 signs, int64_t quad) {
  const U32 own_bits = (0x08040201U << quad % 2 * 4) - U32{};
  return where_any_bit(signs, own_bits, (U32)(uint8_t{1 << kCodeBits} - (U8)codes), codes);
}

// What any format decodes to when many inputs share the work: whole bytes and float scales.
template <int64_t kScales, int64_t kBits, bool kIsCentred>
struct Decoded : Format {
  static constexpr int64_t kRuns = 1, kParts = kScales, kCodeBits = kBits;
  static constexpr bool kCentred = kIsCentred;
  static constexpr int64_t kMinimumOffset = kRunValues + 4 * kParts;
  static constexpr int64_t kBytes = kMinimumOffset + (kCentred ? 0 : 4 * kParts);

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return block.word(4 * quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t part) {
    return (F32)block.word(kRunValues + 4 * part);
  }
  TACIT_INLINE static F32 minimum(Block block, int64_t /*run*/, int64_t part) {
    return (F32)block.word(kMinimumOffset + 4 * part);
  }

  // Decodes one run of `block` into the same rows of a block of this format, which start at `to`.
  template <class Stored>
  TACIT_INLINE static void write(Block block, int64_t run, std::byte* to) {
    constexpr uint32_t kToCentre =
        kCentred ? (1 << (kBits - 1)) - (1 << (Stored::kCodeBits - 1)) : 0;
    // Nothing is stored until all is read, so that the compiler can share work between quads.
    U32 words[kBytes / 4];
    TACIT_UNROLL
    for (int64_t half = 0; half < 2; ++half) {
      const auto source = Stored::read(block, run, half);
      TACIT_UNROLL
      for (int64_t quad = half * kHalfQuads; quad < (half + 1) * kHalfQuads; ++quad) {
        words[quad] = Stored::codes(source, run, quad) + kToCentre * kEachByte;
      }
    }
    TACIT_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      words[kRunQuads + part] = (U32)Stored::scale(block, run, part);
      if constexpr (!kCentred) {
        words[kMinimumOffset / 4 + part] = (U32)Stored::minimum(block, run, part);
      }
    }
    TACIT_UNROLL
    for (int64_t word = 0; word < kBytes / 4; ++word) store(to + word * kWordStride, words[word]);
  }
};

// Codes are widened as far as costs nothing, so that many formats share one set of tiles.
template <class Stored>
using DecodedFrom =
    Decoded<Stored::kParts, (Stored::kCodeBits > kFreeCodeBits ? Stored::kCodeBits : kFreeCodeBits),
            Stored::kCentred>;

}  // namespace tacit::cpu::TACIT_ISA
