#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/isa.h"

namespace tacit::cpu::TACIT_ISA {

extern constexpr Kernels kKernels{
    .name = TACIT_ISA_NAME,
#if defined(TACIT_AVX2)
    .arithmetic = "avx2",
#else
    .arithmetic = TACIT_ISA_NAME,
#endif
    .has_bf16_dot = kHasBf16Dot,
    .prepare_input = prepare_input,
    .multiply = multiply,
    .store_sums = store_sums,
    .gate_sums = gate_sums,
    .to_bf16 = to_bf16,
    .widen_fp8 = widen_fp8,
    .scale_row = scale_row,
    .rms_norm = rms_norm,
    .sum_squares = sum_squares,
    .gate_row = gate_row,
    .mix_rows = mix_rows,
    .convolve = convolve,
    .bounded_decays = bounded_decays,
    .prepare_delta = prepare_delta,
    .advance_delta = advance_delta,
    .attend = attend,
    .merge_attention = merge_attention,
    .score_index = score_index,
    .best_matches = best_matches,
    .repeat_multiply_adds = repeat_multiply_adds,
    .read_memory = read_memory,
};

}  // namespace tacit::cpu::TACIT_ISA
