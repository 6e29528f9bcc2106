#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels/vector.h"

// AVX-512: without VNNI where TACIT_PAIRED_DOT is defined, and with BF16 where TACIT_BF16_DOT is.
// isa.h states the contract.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int kInt8TileInputs = 6;
inline constexpr int kFloatTileInputs = 8;
#if defined(TACIT_PAIRED_DOT)
inline constexpr int64_t kFreeCodeBits = 4;
#else
inline constexpr int64_t kFreeCodeBits = 8;
#endif
inline constexpr bool kFusesMultiplyAdd = true;

TACIT_INLINE F32 multiply_add(F32 a, F32 b, F32 c) {
  return _mm512_fmadd_ps(a, b, c);
}

TACIT_INLINE F32 f16_to_float(Halves halves) {
  return _mm512_cvtph_ps((__m256i)halves);
}

TACIT_INLINE Halves low_halves(U32 words) {
  return (Halves)_mm512_cvtepi32_epi16((__m512i)words);
}

TACIT_INLINE U32 widen(Halves halves) {
  return (U32)_mm512_cvtepu16_epi32((__m256i)halves);
}

TACIT_INLINE Halves load_signed_bytes(const void* from) {
  return (Halves)_mm256_cvtepi8_epi16(load<__m128i>(from));
}

TACIT_INLINE void store_low_bytes(void* to, I32 values) {
  store(to, _mm512_cvtepi32_epi8((__m512i)values));
}

TACIT_INLINE U32 where_any_bit(U32 bytes, U32 bit, U32 a, U32 b) {
  return (U32)_mm512_mask_blend_epi8(_mm512_test_epi8_mask((__m512i)bytes, (__m512i)bit),
                                     (__m512i)b, (__m512i)a);
}

TACIT_INLINE U32 splat_table(const void* from) {
  return (U32)_mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(from));
}

TACIT_INLINE U32 look_up_bytes(U32 table, U32 indices) {
  return (U32)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

// A permute picks from 64 entries, and a tree of them is still several times faster than a gather.
template <int kEntries>
TACIT_INLINE U32 look_up_halves(const void* table, U32 indices) {
  const auto* vectors = static_cast<const __m512i_u*>(table);
  const __mmask32 upper = _mm512_test_epi16_mask((__m512i)indices, _mm512_set1_epi16(kEntries / 2));
  if constexpr (kEntries == 128) {
    // Where its mask is clear, the first permute leaves the indices for the second.
    const __m512i partial =
        _mm512_mask2_permutex2var_epi16(vectors[2], (__m512i)indices, upper, vectors[3]);
    return (U32)_mm512_mask2_permutex2var_epi16(vectors[0], partial, ~upper, vectors[1]);
  } else {
    return (U32)_mm512_mask_blend_epi16(
        upper, (__m512i)look_up_halves<kEntries / 2>(vectors, indices),
        (__m512i)look_up_halves<kEntries / 2>(vectors + kEntries / 64, indices));
  }
}

#if defined(TACIT_PAIRED_DOT)
TACIT_INLINE U16 multiply_byte_pairs(U32 codes, U32 inputs) {
  return (U16)_mm512_maddubs_epi16((__m512i)codes, (__m512i)inputs);
}

TACIT_INLINE I32 add_neighbours(U16 halves) {
  return (I32)_mm512_madd_epi16((__m512i)halves, _mm512_set1_epi16(1));
}

struct SignedBytes {
  U32 magnitudes;
  __mmask64 negative;

  TACIT_INLINE static SignedBytes of(U32 bytes) {
    return {(U32)_mm512_abs_epi8((__m512i)bytes), _mm512_movepi8_mask((__m512i)bytes)};
  }
  TACIT_INLINE U32 give_signs_to(U32 bytes) const {
    return (U32)_mm512_mask_sub_epi8((__m512i)bytes, negative, __m512i{}, (__m512i)bytes);
  }
};
#else
TACIT_INLINE I32 add_byte_quads(I32 sums, U32 codes, U32 inputs) {
  return (I32)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)inputs);
}
#endif

#if defined(TACIT_BF16_DOT)
TACIT_INLINE F32 bf16_dot_add(U32 a, U32 b, F32 sum) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

TACIT_INLINE U32 pair_as_bf16(F32 low, F32 high) {
  const U32 lanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (U32)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + 16) << 16),
                                       (__m512i)_mm512_cvtne2ps_pbh(high, low));
}
#endif

}  // namespace tacit::cpu::TACIT_ISA
