#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/common.cuh"
#include "base/arithmetic.h"

namespace tacit::cuda {

// Finite, so that a split in which a query sees no key has weight 0 rather than NaN.
inline constexpr float kNoScore = -1e30F;

// A warp stores result_of(value) for some of a query's values, and after the last pads them.
template <class ResultOf>
__device__ __forceinline__ void store_attended(const Attention& job, int row, int head,
                                               Range values, const ResultOf& result_of) {
  const auto end = static_cast<int>(
      values.end < job.value_dim ? values.end : std::max(job.value_dim, job.staged.head_stride));
#pragma unroll 2
  for (int value = static_cast<int>(values.begin) + lane_index(); value < end; value += kLanes) {
    const bool present = value < job.value_dim;
    const float result = present ? result_of(value) : 0;
    if (job.out.data != nullptr && present) store_staged(job.out, row, head, value, result);
    if (job.staged.data != nullptr) store_staged(job.staged, row, head, value, result);
  }
}

}  // namespace tacit::cuda
