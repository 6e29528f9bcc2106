// Merges the splits of attention by their log-sum-exp.

#include "backend/cuda/kernels/attention_splits.cuh"

namespace tacit::cuda {
namespace {

// A block takes a slice of 64 values at a time, with 16 teams of threads that share the splits.
constexpr int kSliceValues = 64;
constexpr int kTeamThreads = kSliceValues / 4;
constexpr int kTeams = 16;
constexpr int kThreads = kTeams * kTeamThreads;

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
    const Merged own = merge_own<kTeams, kTeamThreads, 4>(
        job.partial_totals + first, job.partial_sums + first * dim + value, dim, splits, scale);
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
