#pragma once

#include "backend/cpu/kernels/vector.h"

// Any little-endian processor, through the compiler's own vectors. isa.h states the contract.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int kInt8TileInputs = 4;
inline constexpr int kFloatTileInputs = 4;
inline constexpr int64_t kFreeCodeBits = 7;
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

TACIT_INLINE U32 where_any_bit(U32 bytes, U32 bit, U32 a, U32 b) {
  return (U32)((U8)(bytes & bit) == (U8)bit ? (U8)a : (U8)b);
}

TACIT_INLINE U32 splat_table(const void* from) {
  return load<U32>(from);
}

// Not inlined, since it is long wherever the processor has no such instruction.
[[gnu::noinline, gnu::const]] inline U32 look_up_bytes(U32 table, U32 indices) {
  const auto t = (U8)table;
  const auto i = (U8)indices;
  return (U32)U8{t[i[0]], t[i[1]], t[i[2]],  t[i[3]],  t[i[4]],  t[i[5]],  t[i[6]],  t[i[7]],
                 t[i[8]], t[i[9]], t[i[10]], t[i[11]], t[i[12]], t[i[13]], t[i[14]], t[i[15]]};
}

template <int kEntries>
TACIT_INLINE U32 look_up_halves(const void* table, U32 indices) {
  const auto* entries = static_cast<const uint16_t*>(table);
  const U16 at = (U16)indices % uint16_t{kEntries};
  return (U32)U16{entries[at[0]], entries[at[1]], entries[at[2]], entries[at[3]],
                  entries[at[4]], entries[at[5]], entries[at[6]], entries[at[7]]};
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
