// Products in float32. In float_product(), a block's threads share out the columns in the same
// way whatever its rows, so a result never depends on the batch.

#include "backend/cuda/kernels/exact_product.cuh"
#include "backend/cuda/kernels/product.cuh"
#include "backend/cuda/kernels/stored.cuh"
#include "base/arithmetic.h"

namespace tacit::cuda {
namespace {

constexpr int kMostWarps = 8;

// Sums each of the first kCount values over the warp, in the order of sum_lanes(). At every step a
// lane gives half of its values away, so lane l ends with the sums from l * kCount / kLanes on.
template <int kCount, int kDistance, class Values>
__device__ __forceinline__ void scatter_sums(Values& values) {
  constexpr int kHalf = kCount / 2;
  const bool upper = (lane_index() & kDistance) != 0;
#pragma unroll
  for (int i = 0; i < std::max(kHalf, 1); ++i) {
    const float given = upper ? values[i] : values[i + kHalf];
    values[i] =
        (upper ? values[i + kHalf] : values[i]) + __shfl_xor_sync(kWholeWarp, given, kDistance);
  }
  if constexpr (kDistance > 1) scatter_sums<std::max(kHalf, 1), kDistance / 2>(values);
}

// Returns, in thread o * kFloatRows + r, the product of the block's output o and row r.
template <int kOutputs>
__device__ __forceinline__ float multiply(const Weights& weights, const BlockRows& block) {
  std::array<float, size_t{kOutputs} * kFloatRows> sums{};
  for (int run = thread_index(); run * kRunValues < weights.inputs; run += thread_count()) {
    std::array<Run, kOutputs> values;
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
      const int output = std::min<int>(blockIdx.x * kOutputs + i, weights.outputs - 1);
      values[i] = load_exact(weights, block.matrix(), output, run);
    }
#pragma unroll
    for (int row = 0; row < kFloatRows; ++row) {
      if (row >= block.count()) continue;
      const Run in = load_run(block.input<float>(row), weights.inputs, run);
#pragma unroll
      for (int i = 0; i < kOutputs * kRunValues; ++i) {
        float& sum = sums[i / kRunValues * kFloatRows + row];
        sum = fmaf(values[i / kRunValues][i % kRunValues], in[i % kRunValues], sum);
      }
    }
  }

  constexpr int kCount = kOutputs * kFloatRows;
  constexpr int kEach = std::max(kCount / kLanes, 1);
  scatter_sums<kCount, kLanes / 2>(sums);
  float* warp_sums = shared_as<float>();
  __syncthreads();
  if (lane_index() * kCount % kLanes == 0) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      warp_sums[warp_index() * kCount + lane_index() * kCount / kLanes + i] = sums[i];
    }
  }
  __syncthreads();
  float total = 0;
  for (int warp = 0; warp < thread_count() / kLanes && thread_index() < kCount; ++warp) {
    total += warp_sums[warp * kCount + thread_index()];
  }
  return total;
}

template <int kOutputs>
__global__ void __launch_bounds__(kMostWarps* kLanes, kOutputs == 1 ? 2 : 1)
    float_product(const __grid_constant__ Product product) {
  const BlockRows block(product, kFloatRows);
  allow_next_kernel();
  if (block.count() == 0) return;
  const int first_output = static_cast<int>(blockIdx.x) * kOutputs;
  const Weights& first = product.targets[0].weights;
  for (int offset = thread_index() * kLineBytes; offset < first.row_bytes;
       offset += thread_count() * kLineBytes) {
    prefetch(stored_row(first, block.matrix(), first_output) + offset);
  }
  wait_for_earlier_kernels();

  float2 sums{};
  for (int side = 0; side < (product.gated ? 2 : 1); ++side) {
    const float sum = multiply<kOutputs>(product.targets[side].weights, block);
    sums = {side == 0 ? sum : sums.x, sum};
  }
  const int row = thread_index() % kFloatRows;
  if (thread_index() >= kOutputs * kFloatRows || row >= block.count()) return;
  const Results own(product, block, 0, first_output + thread_index() / kFloatRows, 1);
  if (own.is_empty()) return;
  own.store(block.output_row(row), [&](int side) { return all_four(side == 0 ? sums.x : sums.y); });
}

template <int kOutputs>
void launch(Stream& stream, const Product& product) {
  constexpr int kWarpValues = kLanes * kRunValues;
  const Weights& weights = product.targets[0].weights;
  const int warps = std::clamp((weights.inputs + kWarpValues - 1) / kWarpValues, 2, kMostWarps);
  stream.launch(float_product<kOutputs>,
                {product_blocks(product, (weights.outputs + kOutputs - 1) / kOutputs, kFloatRows),
                 warps * kLanes, kOutputs * kFloatRows * warps * 4},
                product);
}

constexpr int kExactWarps = 12;

__global__ void __launch_bounds__(kExactWarps* kLanes)
    exact_product(const __grid_constant__ ExactProduct job) {
  allow_next_kernel();
  multiply_two_outputs(job, static_cast<int>(blockIdx.x));
}

}  // namespace

void multiply_exact(Stream& stream, const ExactProduct& job) {
  stream.launch(exact_product,
                {blocks(job.blocks(), divide_up(job.in.count, ExactProduct::kBlockRows)),
                 kExactWarps * kLanes, exact_shared_bytes(kExactWarps)},
                job);
}

void multiply_float(Stream& stream, const Product& product) {
  // A router has few outputs, and with few rows it needs a block for each to occupy the card.
  constexpr int kFewResults = 16 * 512;
  constexpr int kLongRow = 2048;
  const Weights& weights = product.targets[0].weights;
  const int64_t results = int64_t{product.rows} * product.heads * weights.outputs;
  if (results <= kFewResults && weights.inputs >= kLongRow) return launch<1>(stream, product);
  launch<8>(stream, product);
}

}  // namespace tacit::cuda
