#pragma once

#include "backend/cpu/kernels/vector.h"

// Any little-endian processor, through the compiler's own vectors. isa.h states the contract.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int kInt8TileInputs = 4;
inline constexpr int kFloatTileInputs = 4;
inline constexpr bool kFusesMultiplyAdd = false;

using Bytes = int8_t __attribute__((vector_size(kLanes)));

TACIT_INLINE F32 multiply_add(F32 a, F32 b, F32 c) {
  return a * b + c;
}

TACIT_INLINE Halves low_halves(U32 words) {
  return __builtin_convertvector(words, Halves);
}

TACIT_INLINE U32 widen(Halves halves) {
  return __builtin_convertvector(halves, U32);
}

TACIT_INLINE F32 f16_to_float(Halves halves) {
  const U32 bits = widen(halves);
  const U32 shifted = bits >> 15 << 31 | bits << 17 >> 4;
  // The product corrects the exponent's bias, and normalises a subnormal on the way.
  return (bits & 0x7c00) == 0x7c00 ? (F32)(shifted | 0x7f800000) : (F32)shifted * 0x1p112F;
}

TACIT_INLINE Halves load_signed_bytes(const void* from) {
  return __builtin_convertvector(load<Bytes>(from), Halves);
}

TACIT_INLINE void store_low_bytes(void* to, I32 values) {
  store(to, __builtin_convertvector(values, Bytes));
}

template <int kCodeBits>
class ByteDot {
 public:
  using I16 = int16_t __attribute__((vector_size(kVectorBytes)));

  // Signed bytes, widened to 16 bits.
  struct Weights {
    I16 even;
    I16 odd;
  };
  TACIT_INLINE static Weights prepare(U32 codes) {
    return split(kCodeBits == 8 ? codes ^ 0x80808080 : codes);
  }

  TACIT_INLINE void start(I32 initial, I32 bias) {
    sum_ = kCodeBits == 8 ? initial : initial + bias;
  }
  TACIT_INLINE void add(const Weights& weights, U32 inputs, int64_t /*step*/) {
    const Weights bytes = split(inputs);
    const auto pairs = (U32)(weights.even * bytes.even + weights.odd * bytes.odd);
    sum_ += ((I32)(pairs << 16) >> 16) + ((I32)pairs >> 16);
    pin(sum_);
  }
  TACIT_INLINE I32 total() const { return sum_; }

 private:
  TACIT_INLINE static Weights split(U32 bytes) { return {(I16)(bytes << 8) >> 8, (I16)bytes >> 8}; }

  I32 sum_;
};

}  // namespace tacit::cpu::TACIT_ISA
