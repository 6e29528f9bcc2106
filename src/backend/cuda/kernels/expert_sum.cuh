#pragma once

#include "backend/cuda/kernels/expert_sum.h"
#include "backend/cuda/kernels/narrow_product.cuh"

// A block takes a few strips of one row, with a warp for each of the row's experts.
namespace tacit::cuda {

inline constexpr int kExpertSumBlocks = 2;  // on a multiprocessor

// A warp's only row stands for all eight of its tiles'.
struct ExpertInput {
  __device__ __forceinline__ int matrix() const { return expert; }

  template <class Value>
  __device__ __forceinline__ const Value* input(int /*index*/) const {
    return static_cast<const Value*>(row);
  }

  int expert;
  const void* row;
};

template <class Extra>
__global__ void __launch_bounds__(ExpertSum::kMostExperts* kLanes, kExpertSumBlocks)
    expert_sum(const __grid_constant__ ExpertSum job) {
  allow_next_kernel();
  const bool is_shared = warp_index() == job.routing.used;
  const ExpertSum::Down& down = is_shared ? job.shared : job.routed;
  const int strip = static_cast<int>(blockIdx.y) * job.strips_each;
  const TileRange range{strip, 0, down.weights.tiles,
                        std::min(job.strips_each, down.weights.strips() - strip)};
  const int64_t input = is_shared ? blockIdx.x : blockIdx.x * job.routing.used + warp_index();
  const void* row = down.in.from_row(input).data;
  float* weights = shared_as<float>();  // [warps]
  float* results = weights + kLanes;
  const int warp_sums = job.strips_each * kStripSums<1>;

  // The routing is done, or the gated product would not have let this kernel start.
  const ExpertInput own{is_shared ? 0 : __ldcg(job.routing.experts + input), row};
  float weight = 0;
  if (own.expert != Routing::kNoExpert) {
    // One register holds both through the tiles.
    weight = (is_shared ? 1 : __ldcg(job.routing.weights + input)) *
             (down.weights.factors != nullptr ? down.weights.factors[own.expert] : 1);
    multiply_any_form<1, Extra>(down.weights, own, range, results + warp_index() * warp_sums);
  }
  wait_for_earlier_kernels();
  if (lane_index() == 0) weights[warp_index()] = weight;
  __syncthreads();

  const int width = std::min<int>(range.strips * kStripRows, job.sum.width - strip * kStripRows);
  float* out = job.sum.data + blockIdx.x * job.sum.stride + strip * kStripRows;
  for (int output = thread_index(); output < width; output += thread_count()) {
    const float* first = results + output / kStripRows * kStripSums<1> + output % kStripRows;
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < ExpertSum::kMostExperts; ++warp) {
      if (warp < warp_count() && weights[warp] != 0) {
        total = fmaf(weights[warp], first[warp * warp_sums], total);
      }
    }
    atomicAdd(out + output, total);
  }
}

// Experts that a rank has only a narrow part of take several strips a block, to run in one wave.
template <class Extra>
void launch_expert_sum(Stream& stream, ExpertSum job) {
  constexpr int kMostTilesEach = 8;
  const Weights& down = job.routed.weights;
  const int warps =
      static_cast<int>(job.routing.used) + (job.shared.weights.data != nullptr ? 1 : 0);
  const int64_t waves = divide_up(job.sum.count * down.strips(),
                                  int64_t{kExpertSumBlocks} * stream.card().multiprocessors);
  job.strips_each = std::clamp(kMostTilesEach / down.tiles, 1, static_cast<int>(waves));
  stream.launch(expert_sum<Extra>,
                {blocks(job.sum.count, divide_up(down.strips(), job.strips_each)), warps * kLanes,
                 (kLanes + warps * job.strips_each * kStripSums<1>)*4},
                job);
}

void sum_low_bit_experts(Stream& stream, const ExpertSum& job);

}  // namespace tacit::cuda
