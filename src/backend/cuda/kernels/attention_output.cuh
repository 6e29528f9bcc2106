#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/common.cuh"

namespace tacit::cuda {

// Takes any value below padded_value_dim().
__device__ __forceinline__ void store_attended(const Attention& job, int row, int head, int value,
                                               float result) {
  const bool present = value < job.value_dim;
  if (job.out.data != nullptr && present) store_staged(job.out, row, head, value, result);
  if (job.staged.data != nullptr && value < job.staged.head_stride) {
    store_staged(job.staged, row, head, value, present ? result : 0);
  }
}

}  // namespace tacit::cuda
