#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels/vector.h"

// AVX2 with FMA and F16C, and with AVX-VNNI unless TACIT_PAIRED_DOT is defined. isa.h states the
// contract.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int kInt8TileInputs = 4;
inline constexpr int kFloatTileInputs = 6;
#if defined(TACIT_PAIRED_DOT)
inline constexpr int64_t kFreeCodeBits = 4;
#else
inline constexpr int64_t kFreeCodeBits = 8;
#endif
inline constexpr bool kFusesMultiplyAdd = true;

TACIT_INLINE F32 multiply_add(F32 a, F32 b, F32 c) {
  return _mm256_fmadd_ps(a, b, c);
}

TACIT_INLINE F32 f16_to_float(Halves halves) {
  return _mm256_cvtph_ps((__m128i)halves);
}

TACIT_INLINE Halves low_halves(U32 words) {
  const auto low = (__m256i)(words & 0xffff);
  return (Halves)_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
}

TACIT_INLINE U32 widen(Halves halves) {
  return (U32)_mm256_cvtepu16_epi32((__m128i)halves);
}

TACIT_INLINE Halves load_signed_bytes(const void* from) {
  return (Halves)_mm_cvtepi8_epi16(_mm_cvtsi64_si128(load<int64_t>(from)));
}

TACIT_INLINE void store_low_bytes(void* to, I32 values) {
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                         _mm256_extracti128_si256((__m256i)values, 1));
  store(to, _mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)));
}

TACIT_INLINE U32 where_any_bit(U32 bytes, U32 bit, U32 a, U32 b) {
  return (U32)((U8)(bytes & bit) == (U8)bit ? (U8)a : (U8)b);
}

TACIT_INLINE U32 splat_table(const void* from) {
  return (U32)_mm256_broadcastsi128_si256(load<__m128i>(from));
}

TACIT_INLINE U32 look_up_bytes(U32 table, U32 indices) {
  return (U32)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

// Broadcasts and blends, since gathers are slow on AMD's processors and on many of Intel's.
template <int kEntries>
TACIT_INLINE U32 look_up_halves(const void* table, U32 indices) {
  uint16_t at[2 * kLanes];
  store(at, (U16)indices % uint16_t{kEntries});
  asm("" : "+m"(at));  // loads are cheaper than taking the vector apart
  const auto pair = [&](int lane) TACIT_INLINE_LAMBDA {
    const auto* entries = static_cast<const uint16_t*>(table);
    return _mm256_blend_epi32((__m256i)splat_word(entries + at[lane]),
                              (__m256i)splat_word(entries + at[lane + 2]), 0xaa);
  };
  const auto gather = [&](int half) TACIT_INLINE_LAMBDA {
    return _mm256_blend_epi32(_mm256_blend_epi32(pair(half), pair(half + 4), 0xcc),
                              _mm256_blend_epi32(pair(half + 8), pair(half + 12), 0xcc), 0xf0);
  };
  return (U32)_mm256_blend_epi16(gather(0), _mm256_slli_epi32(gather(1), 16), 0xaa);
}

#if defined(TACIT_PAIRED_DOT)
TACIT_INLINE U16 multiply_byte_pairs(U32 codes, U32 inputs) {
  return (U16)_mm256_maddubs_epi16((__m256i)codes, (__m256i)inputs);
}

TACIT_INLINE I32 add_neighbours(U16 halves) {
  return (I32)_mm256_madd_epi16((__m256i)halves, _mm256_set1_epi16(1));
}

struct SignedBytes {
  U32 magnitudes;
  __m256i values;

  TACIT_INLINE static SignedBytes of(U32 bytes) {
    return {(U32)_mm256_abs_epi8((__m256i)bytes), (__m256i)bytes};
  }
  TACIT_INLINE U32 give_signs_to(U32 bytes) const {
    return (U32)_mm256_sign_epi8((__m256i)bytes, values);
  }
};
#else
TACIT_INLINE I32 add_byte_quads(I32 sums, U32 codes, U32 inputs) {
  return (I32)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)inputs);
}
#endif

}  // namespace tacit::cpu::TACIT_ISA
