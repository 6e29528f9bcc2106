#pragma once

#include "backend/cuda/kernels/fused_product.h"
#include "backend/cuda/kernels/narrow_product.cuh"

namespace tacit::cuda {

// The shared memory that follows the product's own.
template <class T>
__device__ __forceinline__ T* prologue_memory(const NarrowProduct& job) {
  return reinterpret_cast<T*>(shared_memory() + narrow_shared_bytes<1>(job, warp_count()));
}

// A prologue needs the registers that a warp's first tiles would wait in, so they wait in the L2
// cache.
__device__ __forceinline__ void prefetch_first_tiles(const WarpShare& share, int matrix) {
  constexpr int kTiles = 2;
  if (share.is_empty()) return;
  const auto& [strip, first, end, strips] = share.range;
  const int tile_bytes = tile_shape(share.weights.form).bytes;
  const std::byte* tiles = share.weights.strip_at(matrix, strip) + first * tile_bytes;
#pragma unroll 1
  for (int offset = lane_index() * kSectorBytes;
       offset < std::min(end - first, +kTiles) * tile_bytes; offset += kLanes * kSectorBytes) {
    prefetch(tiles + offset);
  }
}

// The BF16 inputs that a prologue leaves in shared memory, padded with zeros.
class BlockInputs {
 public:
  static constexpr int kInputsAhead = 1;  // as they are near

  static constexpr int padded_width(const NarrowProduct& job) {
    return (job.product.targets[0].weights.inputs + kInputMultiple - 1) / kInputMultiple *
           kInputMultiple;
  }

  // In bytes. The two rows that a quarter of a warp reads lie in different banks.
  static constexpr int row_stride(const NarrowProduct& job) { return 2 * padded_width(job) + 64; }

  __device__ __forceinline__ BlockInputs(const NarrowProduct& job, std::byte* memory)
      : memory_(memory), stride_(row_stride(job)), last_row_(job.product.rows - 1) {}

  __device__ __forceinline__ void store(int row, int four, float4 values) const {
    reinterpret_cast<uint2*>(memory_ + row * stride_)[four] = narrow_four(values);
  }

  static __device__ __forceinline__ int matrix() { return static_cast<int>(blockIdx.z); }

  template <class Value>
  __device__ __forceinline__ const Value* input(int row) const {
    return reinterpret_cast<const Value*>(memory_ + std::min(row, last_row_) * stride_);
  }

  // Once every thread has stored its part.
  __device__ __forceinline__ void multiply(const NarrowProduct& job) const {
    __syncthreads();
    const BlockRows block(job.product, {{matrix(), 0, job.product.rows}, 0});
    multiply_and_store<1, void>(job, share_of_warp(job), block, *this);
  }

 private:
  std::byte* memory_;
  int stride_;
  int last_row_;
};

}  // namespace tacit::cuda
