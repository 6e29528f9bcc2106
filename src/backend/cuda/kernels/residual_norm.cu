#include "backend/cuda/kernels/peer_sum.cuh"
#include "backend/cuda/kernels/residual_norm.h"
#include "backend/cuda/kernels/team.cuh"

namespace tacit::cuda {
namespace {

// This thread's first four in its block's row. The second is thread_count() further on.
template <class Four>
__device__ __forceinline__ Four* own_four(const Staged& rows) {
  return static_cast<Four*>(rows.data) + blockIdx.x * static_cast<uint64_t>(rows.stride) / 4 +
         thread_index();
}

__device__ __forceinline__ ThreadFours load_fours(const float4* first) {
  return {first[0], first[thread_count()]};
}

__device__ __forceinline__ void store_fours(float4* first, const ThreadFours& fours) {
  first[0] = fours[0];
  first[thread_count()] = fours[1];
}

// Not before the earlier kernels have ended, as they need the bandwidth themselves.
__device__ __forceinline__ void fetch_weights(const ResidualNorm& job) {
  const int first = (static_cast<int>(blockIdx.x) - job.rows) * thread_count() + thread_index();
  const int threads = (static_cast<int>(gridDim.x) - job.rows) * thread_count();
  wait_for_earlier_kernels();
#pragma unroll 1
  for (const auto& [data, bytes] : job.fetched.pieces) {
    for (int offset = first * kSectorBytes; offset < bytes; offset += threads * kSectorBytes) {
      prefetch(data + offset);
    }
  }
}

// A block for each row, and a thread for each run.
template <bool kPeers>
__global__ void __launch_bounds__(kMostRowThreads)
    residual_norm(const __grid_constant__ ResidualNorm job) {
  allow_next_kernel();
  if (kPeers && static_cast<int>(blockIdx.x) >= job.rows) return fetch_weights(job);
  // The weights wait in shared memory, as the sum over peers needs the registers.
  float4* weights = shared_as<float4>() + kLanes / 4 + thread_index();
  store_fours(weights, load_fours(reinterpret_cast<const float4*>(job.weight) + thread_index()));
  float4* residual = own_four<float4>(job.residual);
  const PeerRounds rounds(job.peers, thread_count());
  wait_for_earlier_kernels();

  ThreadFours x;
  if (job.base.data == nullptr) {
    x = load_fours(residual);
  } else {
    const ThreadFours base = load_fours(own_four<float4>(job.base));
    if constexpr (kPeers) {
      x = sum_over_peers(job.peers, rounds, load_fours(residual));
    } else if (job.added.is_float) {
      x = load_fours(own_four<float4>(job.added));
    } else {
      const uint2* pairs = own_four<uint2>(job.added);
      x = {widen_pairs(pairs[0]), widen_pairs(pairs[thread_count()])};
    }
    x = {add_fours(base[0], x[0]), add_fours(base[1], x[1])};
    if (job.moved.data == nullptr) store_fours(residual, x);
  }
  if (job.moved.data != nullptr) {
    store_fours(own_four<float4>(job.moved), x);
    store_fours(residual, {});
  }

  const float squares = sum_block(add_dot(add_dot(0, x[0], x[0]), x[1], x[1]), shared_as<float>());
  const float scale = inverse_root(squares, job.width, job.epsilon);
  const ThreadFours weight = load_fours(weights);
  x = {weigh_four(x[0], scale, weight[0]), weigh_four(x[1], scale, weight[1])};
  if (job.staged.data != nullptr) {
    uint2* pairs = own_four<uint2>(job.staged);
    pairs[0] = narrow_four(x[0]);
    pairs[thread_count()] = narrow_four(x[1]);
  }
  store_fours(own_four<float4>(job.out), x);
}

}  // namespace

// Few blocks fetch, so that the next kernel's can start beside them.
void norm_residual(Stream& stream, const ResidualNorm& job) {
  constexpr int kFetchingBlocks = 8;
  const bool has_peers = job.base.data != nullptr && job.added.data == nullptr;
  const bool fetches = has_peers && job.fetched.pieces[0].bytes > 0;
  stream.launch(has_peers ? residual_norm<true> : residual_norm<false>,
                {blocks(job.rows + (fetches ? kFetchingBlocks : 0)), threads_for(job.width),
                 (kLanes + job.width) * 4},
                job);
}

}  // namespace tacit::cuda
