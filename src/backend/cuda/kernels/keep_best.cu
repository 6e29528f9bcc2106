// The indexer's top-k, with a block for each list of slots.
//
// One multiprocessor takes long to read a long context, so it should do so once. A sample of the
// scores gives a bar that about twice the wanted number pass, and those are then sifted in shared
// memory. If too few or too many pass, all the scores are sifted instead.

#include "backend/cuda/kernels/cache.cuh"
#include "backend/cuda/kernels/indexer.h"
#include "backend/cuda/kernels/select.cuh"

namespace tacit::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kMostCandidates = 8192;
constexpr int kSamples = 4096;

struct KeepMemory {
  std::array<uint64_t, kMostCandidates> candidates;
  SelectMemory select;
  int count;
};

// The candidates, or all the scores if there are none.
struct Keys {
  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
    if (count == 0) return all.for_each(body);
#pragma unroll 4
    for (int i = thread_index(); i < count; i += kThreads) body(candidates[i]);
  }

  ScoreKeys all;
  const uint64_t* candidates;
  int count;
};

// Returns how many candidates there are.
__device__ __forceinline__ int find_candidates(ScoreKeys all, int wanted, KeepMemory& memory) {
  if (all.count <= kMostCandidates) {
    for_each_score(all.scores, all.count, [&](float score, int index) {
      memory.candidates[index] = key_of(score, index);
    });
    return all.count;
  }
  if (wanted > kMostCandidates / 2) return 0;
#pragma unroll
  for (int first = 0; first < kSamples; first += kThreads) {
    const int index = static_cast<int>(int64_t{first + thread_index()} * all.count / kSamples);
    memory.candidates[first + thread_index()] = key_of(all.scores[index], index);
  }
  if (thread_index() == 0) memory.count = 0;
  constexpr int kLeastPassing = 16;  // for a sample to be a fair guide
  const int passing = std::max(2 * wanted * kSamples / all.count, +kLeastPassing);
  const uint64_t bar =
      find_threshold(Keys{all, memory.candidates.data(), kSamples}, passing, memory.select);
  all.for_each([&](uint64_t key) {
    if (key < bar) return;
    const int place = atomicAdd(&memory.count, 1);
    if (place < kMostCandidates) memory.candidates[place] = key;
  });
  __syncthreads();
  return memory.count >= wanted && memory.count <= kMostCandidates ? memory.count : 0;
}

// Calls list(place, run) for the runs whose keys reach the threshold, with places in the runs'
// order. A bit for each run takes the room of half the histogram, a window at a time, and the other
// half counts the bits before each word.
template <class List>
__device__ __forceinline__ void list_runs(const Keys& keys, uint64_t threshold,
                                          SelectMemory& memory, const List& list) {
  static_assert(SelectMemory::kBins == 2 * kThreads, "a thread has a word of each half");
  constexpr uint32_t kWindow = 32 * kThreads;
  int* bits = memory.counts.data();
  int* before = bits + kThreads;
  int listed = 0;
  for (uint32_t first = 0; first < static_cast<uint32_t>(keys.all.count); first += kWindow) {
    const auto for_each_kept = [&](const auto& body) {
      keys.for_each([&](uint64_t key) {
        const uint32_t index = ~static_cast<uint32_t>(key) - first;
        if (key >= threshold && index < kWindow) body(index);
      });
      __syncthreads();
    };
    bits[thread_index()] = 0;
    __syncthreads();
    for_each_kept(
        [&](uint32_t index) { atomicAdd(&bits[index / 32], static_cast<int>(1U << index % 32)); });
    const RunningSum<int> kept =
        running_sum_block<int>(__popc(bits[thread_index()]), memory.exchange.data());
    before[thread_index()] = listed + kept.before;
    listed += kept.total;
    __syncthreads();
    for_each_kept([&](uint32_t index) {
      const uint32_t below = bits[index / 32] & ((1U << index % 32) - 1);
      list(before[index / 32] + __popc(below), static_cast<int>(first + index));
    });
  }
}

__global__ void __launch_bounds__(kThreads) keep_best(const __grid_constant__ Indexing job) {
  allow_next_kernel();
  const int64_t row = blockIdx.x;
  const auto list = static_cast<int>(blockIdx.y);
  const ScoreKeys all{job.scores_of(row, list), job.runs_of(job.step[row])};
  const VisibleSlots slots(job.step[row]);
  wait_for_earlier_kernels();
  if (all.count == 0) return;

  KeepMemory& memory = *shared_as<KeepMemory>();
  const int pool = job.pool();
  const auto top_k = static_cast<int>(job.out.top_k);
  int32_t* chosen = job.out.slots_of(row, list);
  for (int i = thread_index(); all.count * pool + i <= job.step[row].position; i += kThreads) {
    chosen[top_k + i] = slots[all.count * pool + i];
  }
  if (top_k == 0) return;

  const Keys keys{all, memory.candidates.data(), find_candidates(all, top_k / pool, memory)};
  list_runs(keys, find_threshold(keys, top_k / pool, memory.select), memory.select,
            [&](int place, int run) { chosen[place * pool] = run; });
  // A run's number lies where its first slot goes, so that one comes last.
  if (pool > 1) {
#pragma unroll 2
    for (int i = thread_index(); i < top_k; i += kThreads) {
      if (i % pool != 0) chosen[i] = slots[chosen[i - i % pool] * pool + i % pool];
    }
    __syncthreads();
  }
#pragma unroll 2
  for (int i = thread_index() * pool; i < top_k; i += kThreads * pool)
    chosen[i] = slots[chosen[i] * pool];
}

}  // namespace

void keep_best_slots(Stream& stream, const Indexing& job) {
  stream.launch(keep_best, {blocks(job.rows, job.lists()), kThreads, sizeof(KeepMemory)}, job);
}

}  // namespace tacit::cuda
