#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/isa.h"

namespace tacit::cpu::TACIT_ISA {

extern constexpr Kernels kKernels{
    .name = TACIT_ISA_NAME,
    .has_bf16_dot = kHasBf16Dot,
    .prepare_input = prepare_input,
    .multiply = multiply,
    .store_sums = store_sums,
    .gate_sums = gate_sums,
    .to_bf16 = to_bf16,
    .scale_row = scale_row,
    .rms_norm = rms_norm,
    .attend = attend,
    .merge_attention = merge_attention,
    .score_index = score_index,
};

}  // namespace tacit::cpu::TACIT_ISA
