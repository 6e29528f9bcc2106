#pragma once

#include "backend/cuda/kernels/product.cuh"

// The results of a warp in a WideProduct.
namespace tacit::cuda {

template <int kRowTiles>
using PairSums = std::array<std::array<float4, kRowTiles>, 2>;

// They pass through shared memory as [rows][kPairStride], so that they are written along the rows.
inline constexpr int kPairStride = WideProduct::kPairOutputs + 4;

template <int kRowTiles>
__device__ __forceinline__ void transpose_sums(const PairSums<kRowTiles>& sums, float* shared) {
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) {
    store_transposed(sums[i % 2][i / 2], shared + i / 2 * 8 * kPairStride + i % 2 * kStripRows,
                     kPairStride);
  }
  __syncwarp();
}

class StripPair {
 public:
  // Past the last pair, it has no outputs.
  __device__ __forceinline__ StripPair(const WideProduct& job, int index)
      : job_(job), index_(index), strip_(index) {
    const Product& product = job.product;
    if (product.gated) return;
    while (target_ + 1 < product.target_count && strip_ >= weights(0).pairs()) {
      strip_ -= weights(0).pairs();
      ++target_;
    }
    strip_ *= 2;
  }

  // `side` is 0 or 1.
  __device__ __forceinline__ const Weights& weights(int side) const {
    return job_.product.targets[job_.product.gated ? side : target_].weights;
  }
  __device__ __forceinline__ int strip(int side) const {
    return job_.product.gated ? strip_ : strip_ + side;
  }

  // Where a split keeps its sums for the block's first row, and how far apart the rows are.
  __device__ __forceinline__ float* partials(const BlockRows& block, int split) const {
    const int64_t row = int64_t{blockIdx.z} * job_.product.rows + block.first();
    return job_.partials + split * job_.partials_per_split() + row * partial_stride() +
           index_ * WideProduct::kPairOutputs;
  }
  __device__ __forceinline__ int partial_stride() const {
    return job_.pairs() * WideProduct::kPairOutputs;
  }

  // A warp's lanes take four columns each of a few rows at a time. The second strip's columns
  // follow the first's.
  __device__ __forceinline__ int lanes_of_a_row() const { return job_.product.gated ? 4 : 8; }
  __device__ __forceinline__ int own_column() const { return lane_index() % lanes_of_a_row() * 4; }
  __device__ __forceinline__ int own_row() const { return lane_index() / lanes_of_a_row(); }

  __device__ __forceinline__ Results results(const BlockRows& block) const {
    return {job_.product, block, target_, strip_ * kStripRows + own_column()};
  }

  // Stores what transpose_sums() has left in `shared`, or with splits keeps it for later.
  __device__ __forceinline__ void finish(const BlockRows& block, int split, float* shared) const {
    if (job_.splits > 1) return keep(block, split, shared);
    // The rows' numbers go in their padding, so that no store waits for a load.
    int* numbers = reinterpret_cast<int*>(shared) + WideProduct::kPairOutputs;
#pragma unroll 4
    for (int row = lane_index(); row < block.count(); row += kLanes) {
      numbers[row * kPairStride] = block.output_row(row);
    }
    const Results own = results(block);
    __syncwarp();
    if (own.is_empty()) return;

    const int column = own_column();
    if (own.is_plain()) {
#pragma unroll 4
      for (int row = own_row(); row < block.count(); row += kLanes / 8) {
        own.store_plainly(numbers[row * kPairStride], four_at(shared, row, column));
      }
      return;
    }
#pragma unroll 1
    for (int row = own_row(); row < block.count(); row += kLanes / lanes_of_a_row()) {
      own.store(numbers[row * kPairStride],
                [&](int side) { return four_at(shared, row, side * kStripRows + column); });
    }
  }

 private:
  static __device__ __forceinline__ float4 four_at(const float* shared, int row, int column) {
    return *reinterpret_cast<const float4*>(shared + row * kPairStride + column);
  }

  __device__ __forceinline__ void keep(const BlockRows& block, int split,
                                       const float* shared) const {
    if (index_ >= job_.pairs()) return;
    const int column = lane_index() % 8 * 4;
    float* first = partials(block, split) + column;
    const int stride = partial_stride();
#pragma unroll 4
    for (int row = lane_index() / 8; row < block.count(); row += kLanes / 8) {
      *reinterpret_cast<float4*>(first + row * stride) = four_at(shared, row, column);
    }
  }

  const WideProduct& job_;
  int index_;
  int strip_;
  int target_ = 0;
};

}  // namespace tacit::cuda
