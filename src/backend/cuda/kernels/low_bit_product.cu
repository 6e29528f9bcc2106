// The products of a few rows for weights in kLowBit form. They are bound by decoding, so more warps
// serve them better than more tiles for each.

#include "backend/cuda/kernels/expert_sum.cuh"
#include "backend/cuda/kernels/low_bit_forms.cuh"

namespace tacit::cuda {

void multiply_narrow_low_bit(Stream& stream, const NarrowProduct& job) {
  if (job.block_rows == NarrowProduct::kRows[0]) return launch_narrow<1, LowBitTiles>(stream, job);
  launch_narrow<2, LowBitTiles>(stream, job);
}

// Beside the IQ1 types, that kernel has no registers for inputs that wait.
struct SummedLowBitTiles : LowBitTiles {
  static constexpr int kInputsAhead = 0;
};

void sum_low_bit_experts(Stream& stream, const ExpertSum& job) {
  launch_expert_sum<SummedLowBitTiles>(stream, job);
}

}  // namespace tacit::cuda
