#pragma once

// All that an instruction set has to provide:
//
//   kInt8TileInputs, kFloatTileInputs   the inputs in a register tile that is two vectors wide
//   multiply_add(a, b, c)               a * b + c, rounded once if kFusesMultiplyAdd
//   f16_to_float, widen, low_halves     conversions from and to 16-bit lanes
//   load_signed_bytes(from)             widens them to 16-bit lanes
//   store_low_bytes(to, values)         narrows lanes that hold -127 to 127
//   splat_table(from)                   the same 16 bytes throughout a vector
//   look_up_bytes(table, indices)       each byte, below 16, picks from its own 16 bytes of `table`
//   look_up_halves<kEntries>(table, i)  each 16 bits of i, modulo kEntries, pick 16 bits from
//                                       memory; 2 bytes after the table may be read
//   where_any_bit(x, bit, a, b)         bytes of a where x has that byte's one bit, and else of b
//   kFreeCodeBits                       codes of fewer bits than this are no faster to multiply
//   ByteDot<kCodeBits>                  exact dot products, four bytes to a lane
//   bf16_dot_add(a, b, sum)             only where TACIT_BF16_DOT is defined
//   pair_as_bf16(low, high)             likewise: rounds them into the halves of each lane
//
// ByteDot multiplies unsigned weight codes by input codes from -127 to 127, in up to 8 steps that
// count from 0, and adds the two values given to start(). With 8-bit codes the bias is always -128
// * the sum of the inputs, so instructions that want signed weights may take 128 off those instead.

#if defined(TACIT_PAIRED_DOT)
#include "backend/cpu/kernels/paired_dot.h"
#elif defined(TACIT_AVX512) || defined(TACIT_AVX2)
#include "backend/cpu/kernels/quad_dot.h"
#elif defined(TACIT_NEON)
#include "backend/cpu/kernels/isa_neon.h"
#else
#include "backend/cpu/kernels/isa_portable.h"
#endif

namespace tacit::cpu::TACIT_ISA {

#if defined(TACIT_BF16_DOT)
inline constexpr bool kHasBf16Dot = true;
#else
inline constexpr bool kHasBf16Dot = false;
#endif

// Half 0 or 1 of each lane, as an F16.
TACIT_INLINE F32 f16_half(U32 pairs, int64_t half) {
  return f16_to_float(low_halves(half == 0 ? pairs : pairs >> 16));
}

// Bytes a, b, c and d of each lane.
TACIT_INLINE U32 pick_bytes(U32 words, int64_t a, int64_t b, int64_t c, int64_t d) {
  const auto picks = static_cast<uint32_t>(a | b << 8 | c << 16 | d << 24);
  return look_up_bytes(
      words, repeat_four({picks, picks + 0x04040404, picks + 0x08080808, picks + 0x0c0c0c0c}));
}

TACIT_INLINE U32 repeat_byte(U32 words, int64_t byte) {
  return pick_bytes(words, byte, byte, byte, byte);
}

// Adding this to a float of magnitude below 2^22 leaves the nearest integer in its low bits.
inline constexpr float kRounder = 0x1.8p23F;

// e^x within 2 units in the last place, exactly 1 at 0, and 0 below -87. A NaN stays a NaN.
TACIT_INLINE F32 exponential(F32 x) {
  const F32 clamped = smaller(splat(88), larger(splat(-87), x));
  // x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
  const F32 shifted = multiply_add(clamped, splat(1.44269504F), splat(kRounder));
  const F32 n = shifted - kRounder;
  const F32 r =
      multiply_add(n, splat(2.12194440e-4F), multiply_add(n, splat(-0.693359375F), clamped));
  constexpr float kTaylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
  F32 series = splat(1.0F / 5040);
  TACIT_UNROLL
  for (const float term : kTaylor) series = multiply_add(series, r, splat(term));
  const auto two_to_n = (F32)(((U32)shifted << 23) + (127 << 23));
  return x < -87 ? F32{} : series * two_to_n;
}

}  // namespace tacit::cpu::TACIT_ISA
