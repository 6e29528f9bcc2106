#pragma once

#if defined(TACIT_AVX512)
#include "backend/cpu/kernels/isa_avx512.h"
#else
#include "backend/cpu/kernels/isa_avx2.h"
#endif

// ByteDot for x86 with VNNI, where bytes multiply four at a time. The instruction set provides
//
//   add_byte_quads(sums, codes, inputs)  adds four products to each lane
namespace tacit::cpu::TACIT_ISA {

template <int kCodeBits>
class ByteDot {
 public:
  using Weights = U32;
  TACIT_INLINE static Weights prepare(U32 codes) { return codes; }

  TACIT_INLINE void start(I32 initial, I32 bias) { sum_ = initial + bias; }
  TACIT_INLINE void add(Weights weights, U32 inputs, int64_t /*step*/) {
    sum_ = add_byte_quads(sum_, weights, inputs);
  }
  TACIT_INLINE I32 total() const { return sum_; }

 private:
  I32 sum_;
};

}  // namespace tacit::cpu::TACIT_ISA
