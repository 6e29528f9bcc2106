#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/isa.h"

// One decoder for each quantised weight type, written for all instruction sets at once.
//
// A stored block holds kRuns runs of 32 values, and a run is 8 quads. codes() gives the four bytes
// of a quad for the row in each lane, each a code of kCodeBits bits. A run has kParts scales, for
// equal shares of it, and then
//
//   kCentred:   value = scale * (code - 2^(kCodeBits - 1))
//   otherwise:  value = scale * code - minimum
namespace tacit::cpu::TACIT_ISA {

inline constexpr int64_t kRunQuads = kRunValues / 4;
inline constexpr int64_t kStripVectors = kStripRows / kLanes;

// One block of kLanes rows of a strip. Offsets are those of the block as it is stored in a file.
struct Block {
  const std::byte* words;
  const std::byte* halves;

  // Vector number `vector` of the block that starts at `start`.
  TACIT_INLINE static Block at(const std::byte* start, int64_t vector) {
    return Block{start, start}.beside(vector);
  }
  TACIT_INLINE Block beside(int64_t vectors) const {
    return {words + vectors * kVectorBytes, halves + vectors * kVectorBytes / 2};
  }
  TACIT_INLINE Block after(int64_t block_bytes) const {
    return {words + block_bytes * kStripRows, halves + block_bytes * kStripRows};
  }

  TACIT_INLINE U32 word(int64_t offset) const { return load<U32>(words + offset * kStripRows); }
  TACIT_INLINE F32 lone_f16(int64_t offset) const {
    return f16_to_float(load<Halves>(halves + offset * kStripRows));
  }
};

inline constexpr uint32_t kEachByte = 0x01010101;

// Takes kBits bits from bit `from` of each byte, and puts them at bit `to`.
template <int kBits>
TACIT_INLINE U32 byte_fields(U32 bytes, int64_t from, int64_t to = 0) {
  const U32 moved = from >= to ? bytes >> (from - to) : bytes << (to - from);
  return moved & (((1U << kBits) - 1) * kEachByte << to);
}

struct Q8_0 {  // NOLINT(readability-identifier-naming): GGUF's name
  static constexpr int64_t kBytes = 34, kRuns = 1, kParts = 1, kCodeBits = 8;
  static constexpr bool kCentred = true;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return block.word(2 + 4 * quad) ^ 0x80 * kEachByte;
  }
  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t /*part*/) {
    return block.lone_f16(0);
  }
};

struct Q5_0 {  // NOLINT(readability-identifier-naming): GGUF's name
  static constexpr int64_t kBytes = 22, kRuns = 1, kParts = 1, kCodeBits = 5;
  static constexpr bool kCentred = true;

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    // The product moves bit i of a nibble to bit 4 of byte i.
    const U32 high = (block.word(2) >> 4 * quad & 15) * 0x02040810 & 0x10 * kEachByte;
    return byte_fields<4>(block.word(6 + quad % 4 * 4), quad / 4 * 4) | high;
  }
  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t /*part*/) {
    return block.lone_f16(0);
  }
};

// Q4_K and Q5_K start alike: two F16 steps, then a 6-bit scale and minimum for each run.
struct SixBitScales {
  static constexpr int64_t kRuns = 8, kParts = 1;
  static constexpr bool kCentred = false;

  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return field(block, run, 0);
  }
  TACIT_INLINE static F32 minimum(Block block, int64_t run) { return field(block, run, 1); }

  TACIT_INLINE static F32 field(Block block, int64_t run, int64_t which) {
    const U32 early = block.word(4 + 4 * which);
    const U32 four_runs =
        run < 4 ? byte_fields<6>(early, 0)
                : byte_fields<4>(block.word(12), 4 * which) | byte_fields<2>(early, 6, 4);
    return f16_half(block.word(0), which) * to_float((I32)(four_runs >> run % 4 * 8 & 255));
  }
};

struct Q4K : SixBitScales {
  static constexpr int64_t kBytes = 144, kCodeBits = 4;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return byte_fields<4>(block.word(16 + run / 2 * 32 + 4 * quad), run % 2 * 4);
  }
};

struct Q5K : SixBitScales {
  static constexpr int64_t kBytes = 176, kCodeBits = 5;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return byte_fields<4>(block.word(48 + run / 2 * 32 + 4 * quad), run % 2 * 4) |
           byte_fields<1>(block.word(16 + 4 * quad), run, 4);
  }
};

struct Q6K {
  static constexpr int64_t kBytes = 210, kRuns = 8, kParts = 2, kCodeBits = 6;
  static constexpr bool kCentred = true;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const U32 low = block.word(run / 4 * 64 + run % 2 * 32 + 4 * quad);
    const U32 high = block.word(128 + run / 4 * 32 + 4 * quad);
    return byte_fields<4>(low, run / 2 % 2 * 4) | byte_fields<2>(high, run % 4 * 2, 4);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    const int64_t byte = run % 2 * 2 + part;
    const I32 factor = (I32)(block.word(192 + run / 2 * 4) << (24 - 8 * byte)) >> 24;
    return block.lone_f16(208) * to_float(factor);
  }
};

// What any of them decodes to when many inputs share the work: whole bytes and float scales.
template <int64_t kScales, int64_t kBits, bool kIsCentred>
struct Decoded {
  static constexpr int64_t kRuns = 1, kParts = kScales, kCodeBits = kBits;
  static constexpr bool kCentred = kIsCentred;
  static constexpr int64_t kMinimumOffset = kRunValues + 4 * kParts;
  static constexpr int64_t kBytes = kMinimumOffset + (kCentred ? 0 : 4);

  TACIT_INLINE static U32 codes(Block block, int64_t /*run*/, int64_t quad) {
    return block.word(4 * quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t /*run*/, int64_t part) {
    return (F32)block.word(kRunValues + 4 * part);
  }
  TACIT_INLINE static F32 minimum(Block block, int64_t /*run*/) {
    return (F32)block.word(kMinimumOffset);
  }

  // Decodes one run of `block` into the same rows of a block of this format, which start at `to`.
  template <class Format>
  TACIT_INLINE static void write(Block block, int64_t run, std::byte* to) {
    TACIT_UNROLL
    for (int64_t quad = 0; quad < kRunQuads; ++quad) {
      store(to + quad * kWordStride, Format::codes(block, run, quad));
    }
    TACIT_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      store(to + (kRunQuads + part) * kWordStride, Format::scale(block, run, part));
    }
    if constexpr (!kCentred) store(to + kMinimumOffset * kStripRows, Format::minimum(block, run));
  }
};

}  // namespace tacit::cpu::TACIT_ISA
