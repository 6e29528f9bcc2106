// Multiplies strips of floating-point weights, and passes the others on.

#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/float_tile.h"
#include "backend/cpu/kernels/fp8_strip.h"

#if defined(TACIT_BF16_DOT)
// The same code would come out, and it is the slowest of all to compile.
namespace tacit::cpu::avx512 {
void multiply_quantised(const StripProduct& product, StripSums* sums);
}
#endif

namespace tacit::cpu::TACIT_ISA {
namespace {

template <class Weights, class Inputs = F32Values>
void multiply_unquantised(const StripProduct& product, StripSums* sums) {
  multiply_float_strip<Weights, Inputs>(product.strip, product.width, kStripVectors, product.inputs,
                                        product.count, /*streaming=*/true, sums);
}

}  // namespace

void multiply_f32(const FloatProduct& product, StripSums* sums) {
  multiply_floats<F32Values, F32Values>(product, sums);
}

void multiply(const StripProduct& product, StripSums* sums) {
  switch (product.type) {
    case WeightType::kF32:
      return multiply_unquantised<F32Values>(product, sums);
    case WeightType::kF16:
      return multiply_unquantised<F16Values>(product, sums);
    case WeightType::kBF16:
      if constexpr (kHasBf16Dot) {
        if (product.form == InputForm::kBf16) {
          return multiply_unquantised<Bf16Values, Bf16Values>(product, sums);
        }
      }
      return multiply_unquantised<Bf16Values>(product, sums);
    case WeightType::kFP8:
      if constexpr (kHasBf16Dot) {
        if (product.form == InputForm::kBf16) return multiply_fp8<Bf16Values>(product, sums);
      }
      return multiply_fp8<F32Values>(product, sums);
    default:
#if defined(TACIT_BF16_DOT)
      return avx512::multiply_quantised(product, sums);
#else
      return multiply_quantised(product, sums);
#endif
  }
}

}  // namespace tacit::cpu::TACIT_ISA
