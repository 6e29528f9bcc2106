// A block makes 128 channels of the entry that one row ends. Its warps take turns at the terms, by
// their places in the run, so the bits are the same wherever the rows come from.

#include "backend/cuda/kernels/compress.h"
#include "backend/cuda/kernels/softmax_mean.cuh"
#include "backend/cuda/kernels/window.cuh"

namespace tacit::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kChannels = 4 * kLanes;

using WarpMeans = std::array<std::array<SoftmaxMean, kChannels>, kWarps>;

__device__ __forceinline__ std::array<SoftmaxMean, 4> add_own_terms(const Compression& job, int row,
                                                                    int four) {
  const op::Compress& op = job.op;
  const auto width = static_cast<int>(op.out.width);
  const auto ratio = static_cast<int>(op.ratio);
  const int terms = job.halves * ratio;
  const EarlierRows earlier(op.in, op.window, job.pool, job.step, row);
  std::array<SoftmaxMean, 4> means;
#pragma unroll 2
  for (int term = warp_index(); term < terms; term += kWarps) {
    const float* in = earlier.back(terms - 1 - term);
    if (in == nullptr) continue;
    const int half = term / ratio;
    const float4 values = load_four(in + half * op.out.width, width, four);
    const float4 gates = load_four(in + (job.halves + half) * op.out.width, width, four);
    const float4 bias =
        load_four(op.bias.data + (term % ratio * job.halves + half) * op.out.width, width, four);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      means[i].add(value_of(gates, i) + value_of(bias, i), value_of(values, i));
  }
  return means;
}

// A row that ends a run also gives its mean to the step's rows up to the next such one. Rows whose
// last run ended before the step take it from the state.
__device__ __forceinline__ void carry_mean(const Compression& job, int row, int channel,
                                           float mean) {
  const op::Compress& op = job.op;
  const auto ratio = static_cast<int>(op.ratio);
  const int position = job.step[row].position;
  float* out = op.out.data + row * op.out.stride + channel;
  if (const int back = (position + 1) % ratio; back > 0) {
    const EarlierRows earlier(op.out, op.last, job.pool, job.step, row);
    if (earlier.is_in_step(back)) return;
    const float* stored = earlier.back(back);
    *out = stored != nullptr ? stored[channel] : 0;
    return;
  }
  const int most = std::min(ratio, static_cast<int>(op.out.count) - row);
  for (int later = 0; later < most && job.step[row + later].earlier_rows >= later; ++later) {
    out[later * op.out.stride] = mean;
  }
}

// Along x come the rows, and along y their channels.
__global__ void __launch_bounds__(kWarps* kLanes)
    compression(const __grid_constant__ Compression job) {
  allow_next_kernel();
  const op::Compress& op = job.op;
  const auto row = static_cast<int>(blockIdx.x);
  const int position = job.step[row].position;
  const bool ends_run = position >= 0 && (position + 1) % static_cast<int>(op.ratio) == 0;
  wait_for_earlier_kernels();

  WarpMeans& shared = *shared_as<WarpMeans>();
  if (ends_run) {
    const std::array means =
        add_own_terms(job, row, static_cast<int>(blockIdx.y) * kLanes + lane_index());
#pragma unroll
    for (int i = 0; i < 4; ++i) shared[warp_index()][4 * lane_index() + i] = means[i];
    __syncthreads();
  }
  const int channel = static_cast<int>(blockIdx.y) * kChannels + thread_index();
  if (thread_index() >= kChannels || channel >= op.out.width) return;
  SoftmaxMean mean;
  for (int warp = 0; ends_run && warp < kWarps; ++warp) mean.add(shared[warp][thread_index()]);
  const float result = ends_run ? mean.result() : 0;
  if (op.last.rows > 0 && position >= 0) return carry_mean(job, row, channel, result);
  op.out.data[row * op.out.stride + channel] = result;
}

}  // namespace

void compress_runs(Stream& stream, const Compression& job) {
  const Rows& out = job.op.out;
  stream.launch(
      compression,
      {blocks(out.count, divide_up(out.width, kChannels)), kWarps * kLanes, sizeof(WarpMeans)},
      job);
}

}  // namespace tacit::cuda
