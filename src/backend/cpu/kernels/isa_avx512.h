#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels/vector.h"

// AVX-512 with VNNI, and with BF16 where TACIT_BF16_DOT is defined. isa.h states the contract.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int kInt8TileInputs = 6;
inline constexpr int kFloatTileInputs = 8;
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

template <int kCodeBits>
class ByteDot {
 public:
  using Weights = U32;
  TACIT_INLINE static Weights prepare(U32 codes) { return codes; }

  TACIT_INLINE void start(I32 initial, I32 bias) { sum_ = initial + bias; }
  TACIT_INLINE void add(Weights weights, U32 inputs, int64_t /*step*/) {
    sum_ = (I32)_mm512_dpbusd_epi32((__m512i)sum_, (__m512i)weights, (__m512i)inputs);
  }
  TACIT_INLINE I32 total() const { return sum_; }

 private:
  I32 sum_;
};

#if defined(TACIT_BF16_DOT)
TACIT_INLINE F32 bf16_dot_add(U32 a, U32 b, F32 sum) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
#endif

}  // namespace tacit::cpu::TACIT_ISA
