// Merges the splits of attention by their log-sum-exp.

#include "backend/cuda/kernels/attention_output.cuh"
#include "backend/cuda/kernels/fours.cuh"

namespace tacit::cuda {
namespace {

// A block takes a slice of 64 values at a time, with 16 teams of threads that share the splits.
constexpr int kSliceValues = 64;
constexpr int kTeamThreads = kSliceValues / 4;
constexpr int kTeams = 16;
constexpr int kThreads = kTeams * kTeamThreads;

// Of some splits: their best score, and their weights' and values' sums relative to it.
struct Merged {
  float4 sums{};
  float peak = kNoScore;
  float total = 0;
};

// A team's splits, a few at a time so that their loads overlap.
__device__ __forceinline__ Merged merge_own(const float2* totals, const float* sums, int dim,
                                            int splits, float scale) {
  constexpr int kBatch = 4;
  Merged merged;
  for (int first = thread_index() / kTeamThreads; first < splits; first += kBatch * kTeams) {
    std::array<float2, kBatch> own;
    std::array<float4, kBatch> parts;
    float peak = merged.peak;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int split = std::min(first + i * kTeams, splits - 1);
      own[i] = totals[split];
      parts[i] = *reinterpret_cast<const float4*>(sums + split * dim);
      peak = fmaxf(peak, own[i].x);
    }
    const float factor = exp2f((merged.peak - peak) * scale);
    merged = {scale_four(merged.sums, factor), peak, merged.total * factor};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = first + i * kTeams < splits ? exp2f((own[i].x - peak) * scale) : 0;
      merged.sums = fma_fours(all_four(weight), parts[i], merged.sums);
      merged.total = fmaf(weight, own[i].y, merged.total);
    }
  }
  return merged;
}

struct MergeMemory {
  std::array<float4, kThreads> sums;
  std::array<float2, kTeams> totals;
};

// Along x come the rows, along y the heads, and along z the slices.
__global__ void __launch_bounds__(kThreads) merge(const __grid_constant__ Attention job) {
  allow_next_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  const auto head = static_cast<int>(blockIdx.y);
  const int64_t first = (int64_t{row} * job.heads + head) * job.most_splits;
  const int dim = job.padded_value_dim();
  const float scale = job.scale * kLog2E;
  MergeMemory& memory = *shared_as<MergeMemory>();
  wait_for_earlier_kernels();
  const int splits = job.split_counts[row];
  if (splits == 1) return;

  for (int slice = static_cast<int>(blockIdx.z) * kSliceValues; slice < dim;
       slice += static_cast<int>(gridDim.z) * kSliceValues) {
    const int value = std::min(slice + thread_index() % kTeamThreads * 4, dim - 4);
    const Merged own = merge_own(job.partial_totals + first, job.partial_sums + first * dim + value,
                                 dim, splits, scale);
    __syncthreads();
    memory.sums[thread_index()] = own.sums;
    if (thread_index() % kTeamThreads == 0) {
      memory.totals[thread_index() / kTeamThreads] = {own.peak, own.total};
    }
    __syncthreads();
    const int begin = slice + warp_index() * kLanes;
    if (warp_index() >= kSliceValues / kLanes || begin >= job.value_dim) continue;

    const float2 team = memory.totals[lane_index() % kTeams];
    const float weight = exp2f((team.x - max_lanes<kTeams>(team.x)) * scale);
    const float* parts = reinterpret_cast<const float*>(memory.sums.data()) + thread_index();
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kTeams; ++i) {
      sum = fmaf(__shfl_sync(kWholeWarp, weight, i), parts[i * kSliceValues], sum);
    }
    const float result = sum / sum_lanes<kTeams>(weight * team.y);
    store_attended(job, row, head, {begin, begin + kLanes}, [&](int /*value*/) { return result; });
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
