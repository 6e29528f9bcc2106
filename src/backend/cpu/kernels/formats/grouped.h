#pragma once

#include "backend/cpu/kernels/formats/simple.h"

// Decoders for checkpoint/blocks/grouped.h.
namespace tacit::cpu::TACIT_ISA {

struct Q2K : Format {
  static constexpr int64_t kBytes = 84, kRuns = 8, kParts = 2, kCodeBits = 2;
  static constexpr bool kCentred = false, kUnrollsRuns = true;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return bit_pairs(block, 16, run, quad);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    return f16_half(block.word(80), 0) * to_float(block.field<4>(0, 4 * run + 2 * part));
  }
  TACIT_INLINE static F32 minimum(Block block, int64_t run, int64_t part) {
    return f16_half(block.word(80), 1) * to_float(block.field<4>(0, 4 * run + 2 * part + 1));
  }
};

struct Q3K : Format {
  static constexpr int64_t kBytes = 110, kRuns = 8, kParts = 2, kCodeBits = 3;
  static constexpr bool kCentred = true, kUnrollsRuns = true;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return bit_pairs(block, 32, run, quad) | byte_fields<1>(block.word(4 * quad), run, 2);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    const U32 four_parts = byte_fields<4>(block.word(96 + run / 2 % 2 * 4), run / 4 * 4) |
                           byte_fields<2>(block.word(104), run / 2 * 2, 4);
    const auto factor = (I32)(four_parts >> (run % 2 * 2 + part) * 8 & 255);
    return block.lone_f16(108) * to_float(factor - 32);
  }
};

// Q4_K and Q5_K start alike: two F16 steps, then a 6-bit scale and minimum for each run.
struct SixBitScales : Format {
  static constexpr int64_t kRuns = 8, kParts = 1;
  static constexpr bool kCentred = false, kUnrollsRuns = true;
  static constexpr int kDirectInputs = kMostDirectInputs;

  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    return field(block, run, 0);
  }
  TACIT_INLINE static F32 minimum(Block block, int64_t run, int64_t /*part*/) {
    return field(block, run, 1);
  }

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
  static constexpr bool kPairsInOrder = true;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return byte_fields<4>(block.word(16 + run / 2 * 32 + 4 * quad), run % 2 * 4);
  }
};

struct Q5K : SixBitScales {
  static constexpr int64_t kBytes = 176, kCodeBits = 5;
  static constexpr bool kPairsInOrder = true;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return byte_fields<4>(block.word(48 + run / 2 * 32 + 4 * quad), run % 2 * 4) |
           byte_fields<1>(block.word(16 + 4 * quad), run, 4);
  }
};

struct Q6K : Format {
  static constexpr int64_t kBytes = 210, kRuns = 8, kParts = 2, kCodeBits = 6;
  static constexpr bool kCentred = true, kUnrollsRuns = true;
  static constexpr int kDirectInputs = kMostDirectInputs;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    const U32 low = block.word(run / 4 * 64 + run % 2 * 32 + 4 * quad);
    return byte_fields<4>(low, run / 2 % 2 * 4) | bit_pairs(block, 128, run, quad, 4);
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t part) {
    const int64_t byte = run % 2 * 2 + part;
    const I32 factor = (I32)(block.word(192 + run / 2 * 4) << (24 - 8 * byte)) >> 24;
    return block.lone_f16(208) * to_float(factor);
  }
};

struct Iq4Xs : Format {
  static constexpr int64_t kBytes = 136, kRuns = 8, kParts = 1, kCodeBits = 8;
  static constexpr bool kCentred = true;

  TACIT_INLINE static U32 codes(Block block, int64_t run, int64_t quad) {
    return iq4_codes(nibbles(block, 8 + 16 * run, quad));
  }
  TACIT_INLINE static F32 scale(Block block, int64_t run, int64_t /*part*/) {
    const I32 factor = block.field<4>(4, run) | block.field<2>(0, 8 + run) << 4;
    return f16_half(block.word(0), 0) * to_float(factor - 32);
  }
};

}  // namespace tacit::cpu::TACIT_ISA
