// A block pools the run that one row ends, with a thread for each channel. The run's entries come
// from other rows, so this cannot be a row instruction.

#include "backend/cuda/kernels/cache.cuh"
#include "backend/cuda/kernels/indexer.h"
#include "backend/cuda/kernels/softmax_mean.cuh"

namespace tacit::cuda {
namespace {

constexpr int kSlotsAtOnce = 4;  // their loads are on the way together

__global__ void __launch_bounds__(kMostIndexerDim) pooling(const __grid_constant__ Pooling job) {
  allow_next_kernel();
  const StepRow& row = job.step[blockIdx.x];
  const int channel = thread_index();
  const VisibleSlots slots(row);
  const bool ends_run = row.position >= 0 && (row.position + 1) % job.pool == 0;
  wait_for_earlier_kernels();
  if (!ends_run || channel >= job.keys.dim) return;

  SoftmaxMean mean;
#pragma unroll kSlotsAtOnce
  for (int i = 0; i < job.pool; ++i) {
    const int slot = i + 1 == job.pool ? row.slot : slots[row.position + 1 - job.pool + i];
    const float gate = cached_value(job.gates, slot, channel);
    mean.add(gate + job.bias[i * job.keys.dim + channel], cached_value(job.keys, slot, channel));
  }
  job.out.data[blockIdx.x * job.out.stride + channel] = mean.result();
}

}  // namespace

void pool_keys(Stream& stream, const Pooling& job) {
  stream.launch(pooling, {blocks(job.out.count), kMostIndexerDim}, job);
}

}  // namespace tacit::cuda
