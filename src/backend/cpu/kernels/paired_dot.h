#pragma once

#if defined(TACIT_AVX512)
#include "backend/cpu/kernels/isa_avx512.h"
#else
#include "backend/cpu/kernels/isa_avx2.h"
#endif

// ByteDot for x86 without VNNI, where bytes multiply two at a time. The instruction set provides
//
//   multiply_byte_pairs(codes, inputs)  sums of two products, which saturate at 16 bits
//   add_neighbours(halves)              the sum of each lane's two signed halves
//   SignedBytes                         bytes taken apart into magnitudes and signs
namespace tacit::cpu::TACIT_ISA {

// Several steps of small codes fit 16 bits, which saves widening each.
template <int kCodeBits>
class ByteDot {
 public:
  using Weights = U32;
  TACIT_INLINE static Weights prepare(U32 codes) { return codes; }

  TACIT_INLINE void start(I32 initial, I32 bias) { sum_ = initial + bias; }
  TACIT_INLINE void add(Weights weights, U32 inputs, int64_t step) {
    constexpr int64_t kStepsThatFit = 128 >> kCodeBits;
    const U16 products = multiply_byte_pairs(weights, inputs);
    if (step % kStepsThatFit != 0) {
      pending_ += products;
    } else {
      if (step > 0) sum_ += add_neighbours(pending_);
      pending_ = products;
    }
    pin(pending_);
  }
  TACIT_INLINE I32 total() const { return sum_ + add_neighbours(pending_); }

 private:
  I32 sum_;
  U16 pending_;
};

// Two products of full bytes would saturate, so the weights' signs move to the inputs.
template <>
class ByteDot<8> {
 public:
  using Weights = SignedBytes;
  TACIT_INLINE static Weights prepare(U32 codes) { return SignedBytes::of(codes ^ 0x80808080); }

  TACIT_INLINE void start(I32 initial, I32 /*bias*/) { sum_ = initial; }
  TACIT_INLINE void add(const Weights& weights, U32 inputs, int64_t /*step*/) {
    sum_ += add_neighbours(multiply_byte_pairs(weights.magnitudes, weights.give_signs_to(inputs)));
    pin(sum_);
  }
  TACIT_INLINE I32 total() const { return sum_; }

 private:
  I32 sum_;
};

}  // namespace tacit::cpu::TACIT_ISA
