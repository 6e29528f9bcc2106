#pragma once

#include <arm_neon.h>

#include "backend/cpu/kernels/vector.h"

// NEON with the dot-product extension. isa.h states the contract.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int kInt8TileInputs = 6;
inline constexpr int kFloatTileInputs = 8;
inline constexpr int64_t kFreeCodeBits = 7;
inline constexpr bool kFusesMultiplyAdd = true;

TACIT_INLINE F32 multiply_add(F32 a, F32 b, F32 c) {
  return vfmaq_f32(c, a, b);
}

TACIT_INLINE F32 f16_to_float(Halves halves) {
  return vcvt_f32_f16(vreinterpret_f16_u16(halves));
}

TACIT_INLINE Halves low_halves(U32 words) {
  return vmovn_u32(words);
}

TACIT_INLINE U32 widen(Halves halves) {
  return vmovl_u16(halves);
}

TACIT_INLINE Halves load_signed_bytes(const void* from) {
  return vreinterpret_u16_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(from)))));
}

TACIT_INLINE void store_low_bytes(void* to, I32 values) {
  const int16x4_t halves = vmovn_s32(values);
  store(to, vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0));
}

TACIT_INLINE U32 where_any_bit(U32 bytes, U32 bit, U32 a, U32 b) {
  return (U32)vbslq_u8(vtstq_u8((uint8x16_t)bytes, (uint8x16_t)bit), (uint8x16_t)a, (uint8x16_t)b);
}

TACIT_INLINE U32 splat_table(const void* from) {
  return load<U32>(from);
}

TACIT_INLINE U32 look_up_bytes(U32 table, U32 indices) {
  return (U32)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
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
  using Weights = int8x16_t;
  TACIT_INLINE static Weights prepare(U32 codes) {
    return vreinterpretq_s8_u32(kCodeBits == 8 ? codes ^ 0x80808080 : codes);
  }

  TACIT_INLINE void start(I32 initial, I32 bias) {
    sum_ = kCodeBits == 8 ? initial : initial + bias;
  }
  TACIT_INLINE void add(Weights weights, U32 inputs, int64_t /*step*/) {
    sum_ = vdotq_s32(sum_, weights, vreinterpretq_s8_u32(inputs));
  }
  TACIT_INLINE I32 total() const { return sum_; }

 private:
  I32 sum_;
};

}  // namespace tacit::cpu::TACIT_ISA
