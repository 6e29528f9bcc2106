#pragma once

#include "backend/cuda/kernels/fours.cuh"
#include "backend/cuda/kernels/product.h"

namespace tacit::cuda {

constexpr int exact_shared_bytes(int warps) {
  return ExactProduct::kBlockRows * warps * static_cast<int>(sizeof(float2));
}

// What block `index` of the product does, for the rows that blockIdx.y picks. Its threads share out
// the columns, and ask for their first weights before they wait.
__device__ __forceinline__ void multiply_two_outputs(const ExactProduct& job, int index) {
  constexpr int kBatch = 4;
  const int earlier = job.matrices[0].blocks();
  const ExactProduct::Matrix& matrix = job.matrices[index < earlier ? 0 : 1];
  const int output = 2 * (index < earlier ? index : index - earlier);
  const auto width = static_cast<int>(job.in.width);
  const int first_row = static_cast<int>(blockIdx.y) * ExactProduct::kBlockRows;
  const int rows = std::min(static_cast<int>(job.in.count) - first_row, +ExactProduct::kBlockRows);
  float2* sums = shared_as<float2>();  // [rows][warps]

  for (int done = 0; done < fours_in(width); done += kBatch * thread_count()) {
    const auto four_at = [&](int i) { return done + i * thread_count() + thread_index(); };
    std::array<std::array<float4, kBatch>, 2> weights;
#pragma unroll
    for (int i = 0; i < 2 * kBatch; ++i) {
      const Staged from = matrix.weights.from_row(std::min(output + i % 2, matrix.outputs - 1));
      weights[i % 2][i / 2] = load_four(from, width, four_at(i / 2));
    }
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      std::array<float4, kBatch> in;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        in[i] = load_four(job.in.data + (first_row + row) * job.in.stride, width, four_at(i));
      }
      float2& kept = sums[row * warp_count() + warp_index()];
      float2 own = done > 0 && lane_index() == 0 ? kept : float2{};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        own = {add_dot(own.x, weights[0][i], in[i]), add_dot(own.y, weights[1][i], in[i])};
      }
      own = {sum_lanes(own.x), sum_lanes(own.y)};
      if (lane_index() == 0) kept = own;
    }
  }
  __syncthreads();

  const int row = warp_index();
  if (row >= rows) return;
  const float2 part =
      lane_index() < warp_count() ? sums[row * warp_count() + lane_index()] : float2{};
  const float2 total{sum_lanes(part.x), sum_lanes(part.y)};
  if (lane_index() < 2 && output + lane_index() < matrix.outputs) {
    store_staged(matrix.out, first_row + row, 0, output + lane_index(),
                 lane_index() == 0 ? total.x : total.y);
  }
}

}  // namespace tacit::cuda
