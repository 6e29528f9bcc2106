#include "backend/cuda/kernels/cache.cuh"

namespace tacit::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void __launch_bounds__(kThreads) transfer(const __grid_constant__ SlotTransfer job) {
  begin_kernel();
  const auto [rows, offset] = job.streams[blockIdx.y];
  const int64_t slot = job.first_slot + blockIdx.x;
  const auto move = [&](std::byte& cached, std::byte& exported) {
    (job.importing ? cached : exported) = job.importing ? exported : cached;
  };
  std::byte* exported = job.exported + blockIdx.x * job.slot_bytes + offset;
  for (int head = 0; head < rows.heads; ++head, exported += rows.exported_bytes()) {
    std::byte* row = rows.row(head, slot);
    for (int i = thread_index(); i < rows.row_bytes(); i += kThreads) move(row[i], exported[i]);
    if (rows.is_fp8() && thread_index() < 4) {
      move(reinterpret_cast<std::byte*>(&rows.scale(head, slot))[thread_index()],
           exported[rows.row_bytes() + thread_index()]);
    }
  }
}

constexpr int kRowsInBlock = kThreads / kLanes;

template <class Word>
__device__ __forceinline__ void copy_by_warp(const std::byte* from, int bytes, std::byte* to) {
  for (int i = lane_index(); i < bytes / static_cast<int>(sizeof(Word)); i += kLanes) {
    reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
  }
}

// Along y come the step's rows, and along x what each sees, a cached row for each warp.
__global__ void __launch_bounds__(kThreads) copy_seen(const __grid_constant__ SeenRowCopy job) {
  begin_kernel();
  const StepRow& row = job.step[blockIdx.y];
  const int index = static_cast<int>(blockIdx.x) * kRowsInBlock + warp_index();
  if (index >= job.selection.seen(row.position)) return;
  const int slot = job.selection.limits(row.position) ? job.selection.slots_of(blockIdx.y)[index]
                                                      : VisibleSlots(row)[index];
  const int bytes = job.from.row_bytes();
  bytes % sizeof(uint4) == 0
      ? copy_by_warp<uint4>(job.from.row(0, slot), bytes, job.to.row(0, slot))
      : copy_by_warp<uint8_t>(job.from.row(0, slot), bytes, job.to.row(0, slot));
  if (job.from.is_fp8() && lane_index() == 0) job.to.scale(0, slot) = job.from.scale(0, slot);
}

}  // namespace

void copy_seen_rows(Stream& stream, const SeenRowCopy& job, int64_t rows, int64_t most_seen) {
  stream.launch(copy_seen, {blocks(divide_up(most_seen, kRowsInBlock), rows), kThreads}, job);
}

void transfer_slots(Stream& stream, const SlotTransfer& job) {
  stream.launch(transfer, {blocks(job.slot_count, job.stream_count), kThreads}, job);
}

}  // namespace tacit::cuda
