// Merges the splits of attention by their log-sum-exp.

#include "backend/cuda/kernels/attention_output.cuh"

namespace tacit::cuda {
namespace {

// A block takes a slice of 64 values at a time, with 16 teams of threads that share the splits.
constexpr int kSliceValues = 64;
constexpr int kTeamThreads = kSliceValues / 4;
constexpr int kTeams = 16;
constexpr int kThreads = kTeams * kTeamThreads;

struct MergeMemory {
  std::array<float4, kThreads> sums;
  std::array<float, kMostSplits> weights;
  std::array<float, kLanes> exchange;
};

// Fills in the splits' weights, and returns the inverse of their weighted totals.
__device__ __forceinline__ float weigh_splits(const float2* totals, int splits, float scale,
                                              MergeMemory& memory) {
  constexpr int kEach = kMostSplits / kThreads;
  std::array<float2, kEach> own;
  float peak = -INFINITY;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int split = i * kThreads + thread_index();
    own[i] = split < splits ? totals[split] : float2{-INFINITY, 0};
    peak = fmaxf(peak, own[i].x);
  }
  peak = max_lanes(gather_warps(max_lanes(peak), -INFINITY, memory.exchange.data()));
  float total = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const float weight = exp2f((own[i].x - peak) * scale);
    memory.weights[i * kThreads + thread_index()] = weight;
    total = fmaf(weight, own[i].y, total);
  }
  return 1 / sum_block(total, memory.exchange.data());
}

// Along x come the rows, along y the heads, and along z the slices.
__global__ void __launch_bounds__(kThreads) merge(const __grid_constant__ Attention job) {
  begin_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  const auto head = static_cast<int>(blockIdx.y);
  const int splits = job.split_counts[row];
  if (splits == 1) return;
  MergeMemory& memory = *shared_as<MergeMemory>();
  const int64_t first = (int64_t{row} * job.heads + head) * job.most_splits;
  const float inverse =
      weigh_splits(job.partial_totals + first, splits, job.scale * kLog2E, memory);

  const int dim = job.padded_value_dim();
  for (int slice = static_cast<int>(blockIdx.z) * kSliceValues; slice < dim;
       slice += static_cast<int>(gridDim.z) * kSliceValues) {
    const int value = slice + thread_index() % kTeamThreads * 4;
    float4 sum{};
#pragma unroll 8
    for (int split = thread_index() / kTeamThreads; split < (value < dim ? splits : 0);
         split += kTeams) {
      const float4 part =
          *reinterpret_cast<const float4*>(job.partial_sums + (first + split) * dim + value);
      const float weight = memory.weights[split];
      sum = {fmaf(weight, part.x, sum.x), fmaf(weight, part.y, sum.y), fmaf(weight, part.z, sum.z),
             fmaf(weight, part.w, sum.w)};
    }
    __syncthreads();
    memory.sums[thread_index()] = sum;
    __syncthreads();
    const int begin = slice + warp_index() * kLanes;
    if (warp_index() >= kSliceValues / kLanes || begin >= job.value_dim) continue;
    store_attended(job, row, head, {begin, begin + kLanes}, [&](int own) {
      const float* parts = reinterpret_cast<const float*>(memory.sums.data()) + own - slice;
      float total = 0;
#pragma unroll
      for (int team = 0; team < kTeams; ++team) total += parts[team * kSliceValues];
      return total * inverse;
    });
  }
}

}  // namespace

void merge_splits(Stream& stream, const Attention& job) {
  const int slices = (job.value_dim + kSliceValues - 1) / kSliceValues;
  const int wanted = 8 * stream.card().multiprocessors / (job.rows * job.heads);
  stream.launch(
      merge,
      {blocks(job.rows, job.heads, std::clamp(wanted, 1, slices)), kThreads, sizeof(MergeMemory)},
      job);
}

}  // namespace tacit::cuda
