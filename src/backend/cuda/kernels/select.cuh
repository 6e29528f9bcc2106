#pragma once

#include "backend/cuda/kernels/common.cuh"

// Finding the best k of many scores with one block.
namespace tacit::cuda {

// Orders scores, and of equal ones puts the lower index above.
__device__ __forceinline__ uint64_t key_of(float score, int index) {
  return uint64_t{rank_of(score)} << 32 | ~static_cast<uint32_t>(index);
}

struct SelectMemory {
  static constexpr int kDigitBits = 11;
  static constexpr int kBins = 1 << kDigitBits;

  std::array<int, kBins> counts;
  std::array<int, kLanes> exchange;
  int digit;
  int wanted;
  int tied;
};

// Calls body(score, index) for scores[0, count), each thread taking every thread_count()-th.
template <class Body>
__device__ __forceinline__ void for_each_score(const float* scores, int count, const Body& body) {
  constexpr int kBatch = 8;
  for (int first = thread_index(); first < count; first += kBatch * thread_count()) {
    std::array<float, kBatch> loaded;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      loaded[i] = scores[std::min(first + i * thread_count(), count - 1)];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * thread_count() < count) body(loaded[i], first + i * thread_count());
    }
  }
}

// A source of keys calls body(key) for each, shared among the block's threads.
struct ScoreKeys {
  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
    for_each_score(scores, count, [&](float score, int index) { body(key_of(score, index)); });
  }

  const float* scores;
  int count;
};

// Returns a key that exactly `wanted` of the keys reach: at least one, and at most all. It fixes
// the key's digits from the top, and stops as soon as all that share them are wanted.
template <class Keys>
__device__ __forceinline__ uint64_t find_threshold(const Keys& keys, int wanted,
                                                   SelectMemory& memory) {
  constexpr int kBins = SelectMemory::kBins;
  const int bins_each = kBins / thread_count();
  const int highest_bin = kBins - 1 - thread_index() * bins_each;
  uint64_t threshold = 0;
  uint64_t fixed = 0;
  for (int shift = 64 - SelectMemory::kDigitBits;;
       shift = std::max(shift - SelectMemory::kDigitBits, 0)) {
    for (int i = 0; i < bins_each; ++i) memory.counts[highest_bin - i] = 0;
    __syncthreads();
    keys.for_each([&](uint64_t key) {
      if ((key & fixed) == threshold) atomicAdd(&memory.counts[key >> shift & (kBins - 1)], 1);
    });
    __syncthreads();

    int own = 0;
    for (int i = 0; i < bins_each; ++i) own += memory.counts[highest_bin - i];
    int above = running_sum_block(own, memory.exchange.data()).before;
    for (int i = 0; i < bins_each; ++i) {
      const int tied = memory.counts[highest_bin - i];
      if (above < wanted && wanted <= above + tied) {
        memory.digit = highest_bin - i;
        memory.wanted = wanted - above;
        memory.tied = tied;
      }
      above += tied;
    }
    __syncthreads();
    threshold |= static_cast<uint64_t>(memory.digit) << shift;
    fixed = ~uint64_t{0} << shift;
    wanted = memory.wanted;
    if (wanted == memory.tied) return threshold;
  }
}

}  // namespace tacit::cuda
