#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/product.h"

// What the product kernels share. In each, blockIdx.y picks the rows and blockIdx.z the head.
namespace tacit::cuda {

inline dim3 product_blocks(const Product& product, int64_t along_outputs, int block_rows) {
  const int row_blocks = (product.rows + block_rows - 1) / block_rows;
  return blocks(along_outputs, product.groups != nullptr ? product.group_count : row_blocks,
                product.heads);
}

// The rows that a block multiplies, and the matrix that they use.
class BlockRows {
 public:
  // For experts this has to wait for the routing. Otherwise the caller waits, having asked for its
  // first weights.
  __device__ __forceinline__ BlockRows(const Product& product, int block_rows) : product_(product) {
    allow_next_kernel();
    if (product.groups != nullptr) {
      wait_for_earlier_kernels();
      group_ = product.groups[blockIdx.y];
    } else {
      const int first = static_cast<int>(blockIdx.y) * block_rows;
      group_ = {head(), first, std::min(block_rows, product.rows - first)};
    }
  }

  __device__ __forceinline__ int matrix() const { return group_.matrix; }
  __device__ __forceinline__ int count() const { return group_.count; }

  // Null past the last row.
  template <class Value>
  __device__ __forceinline__ const Value* input(int index) const {
    if (index >= count()) return nullptr;
    const Staged& in = product_.in;
    return static_cast<const Value*>(in.data) +
           output_row(index) / product_.choices_per_input * in.stride +
           int64_t{head()} * in.head_stride;
  }

  __device__ __forceinline__ float factor(const Target& target) const {
    return target.weights.factors != nullptr ? target.weights.factors[matrix()] : 1.0F;
  }

  __device__ __forceinline__ void store(const Target& target, int index, int output,
                                        float value) const {
    if (index >= count()) return;
    const int row = output_row(index);
    if (output >= target.weights.outputs) {
      if (product_.gated && output < target.staged.stride) {
        store_staged(target.staged, row, 0, output, 0);
      }
      return;
    }
    if (target.bias != nullptr) value += target.bias[output];
    if (target.out.data != nullptr) {
      float& out = static_cast<float*>(
          target.out.data)[row * target.out.stride + head() * target.out.head_stride + output];
      out = target.accumulate ? out + value : value;
    }
    if (target.staged.data != nullptr) store_staged(target.staged, row, head(), output, value);
  }

  // Stores a tensor-core tile: a strip's results for the 8 rows from `first`.
  __device__ __forceinline__ void store_tile(const Target& target, int first, int strip,
                                             float4 values) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      store(target, first + 2 * place_in_quad() + i % 2,
            strip * kStripRows + quad_index() + i / 2 * 8, value_of(values, i));
    }
  }

 private:
  static __device__ __forceinline__ int head() { return static_cast<int>(blockIdx.z); }

  __device__ __forceinline__ int output_row(int index) const {
    const int place = group_.first + index;
    return product_.groups != nullptr ? product_.choices[place] : place;
  }

  const Product& product_;
  ExpertGroup group_;
};

__device__ __forceinline__ float gate_value(float gate, float up) {
  return gate / (1 + expf(-gate)) * up;
}

__device__ __forceinline__ float4 gate_tile(float4 gate, float4 up) {
  return {gate_value(gate.x, up.x), gate_value(gate.y, up.y), gate_value(gate.z, up.z),
          gate_value(gate.w, up.w)};
}

__device__ __forceinline__ float4 scale_tile(float4 values, float factor) {
  return {values.x * factor, values.y * factor, values.z * factor, values.w * factor};
}

}  // namespace tacit::cuda
