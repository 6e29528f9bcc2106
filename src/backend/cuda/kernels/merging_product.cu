#include "backend/cuda/kernels/attention_splits.cuh"
#include "backend/cuda/kernels/fused_product.cuh"

namespace tacit::cuda {
namespace {

// A team has a thread for each four of the head.
constexpr int kThreads = MergingProduct::kWarps * kLanes;
constexpr int kTeamThreads = kMostLatentRank / 4;
constexpr int kTeams = kThreads / kTeamThreads;

// The inputs follow it.
struct TeamResults {
  std::array<float4, kThreads> sums;
  std::array<float2, kTeams> totals;
};

// Gives the first team the head's values.
__device__ __forceinline__ float4 merge_head(const Attention& job, int splits, TeamResults& teams) {
  const int first = BlockInputs::matrix() * job.most_splits;
  const int dim = job.padded_value_dim();
  const float scale = job.scale * kLog2E;
  const int four = thread_index() % kTeamThreads;
  const Merged own = merge_own<kTeams, kTeamThreads, 8>(
      job.partial_totals + first, job.partial_sums + first * dim + std::min(4 * four, dim - 4), dim,
      splits, scale);
  teams.sums[thread_index()] = own.sums;
  if (four == 0) teams.totals[thread_index() / kTeamThreads] = {own.peak, own.total};
  __syncthreads();
  if (thread_index() >= kTeamThreads) return {};
  const Merged all = merge_own<1, kTeamThreads, kTeams>(teams.totals.data(), &teams.sums[four].x,
                                                        kMostLatentRank, kTeams, scale);
  return scale_four(all.sums, 1 / all.total);
}

__global__ void __launch_bounds__(kThreads, 1)
    merging_product(const __grid_constant__ MergingProduct job) {
  allow_next_kernel();
  const Attention& attention = job.attention;
  prefetch_first_tiles(share_of_warp(job.narrow), BlockInputs::matrix());
  const int splits = count_splits(attention, keys_of(attention, 0));
  auto* teams = prologue_memory<TeamResults>(job.narrow);
  const BlockInputs inputs(job.narrow, reinterpret_cast<std::byte*>(teams + 1));
  const Staged& whole = job.narrow.product.in;
  wait_for_earlier_kernels();

  const float4 values = splits > 1
                            ? merge_head(attention, splits, *teams)
                            : load_four(whole.from_value(BlockInputs::matrix() * whole.head_stride),
                                        attention.value_dim, thread_index());
  if (4 * thread_index() < BlockInputs::padded_width(job.narrow)) {
    inputs.store(0, thread_index(), 4 * thread_index() < attention.value_dim ? values : float4{});
  }
  inputs.multiply(job.narrow);
}

}  // namespace

void merge_and_multiply(Stream& stream, const MergingProduct& job) {
  Grid grid = narrow_grid<1>(job.narrow, MergingProduct::kWarps);
  grid.shared_bytes += int{sizeof(TeamResults)} + BlockInputs::row_stride(job.narrow);
  stream.launch(merging_product, grid, job);
}

}  // namespace tacit::cuda
