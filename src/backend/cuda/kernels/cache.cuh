#pragma once

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/step_row.h"
#include "backend/step.h"
#include "base/float16.h"

// Finding and reading cached rows.
namespace tacit::cuda {

// The slots of the positions that a row sees. A tree node skips the nodes that are not its
// ancestors, so it reads just what it would if its path were decoded in sequence.
class VisibleSlots {
 public:
  __device__ __forceinline__ explicit VisibleSlots(const StepRow& row)
      : pages_(reinterpret_cast<const int32_t*>(&row) + row.page_table),
        ancestors_(row.ancestors),
        root_(root_of(row)) {}

  __device__ __forceinline__ int operator[](int position) const {
    const unsigned place =
        position > root_ ? root_ + nth_set_bit(ancestors_, position - root_) : position;
    return pages_[place / kPageSlots] * kPageSlots + static_cast<int>(place % kPageSlots);
  }

  // How far back the row that is seen at `position` is, or -1 if it has that position's place.
  __device__ __forceinline__ int rows_back_if_moved(int position) const {
    if (position <= root_) return -1;
    const int node = nth_set_bit(ancestors_, position - root_);
    return node == position - root_ ? -1 : 63 - __clzll(static_cast<int64_t>(ancestors_)) - node;
  }

 private:
  static __device__ __forceinline__ int root_of(const StepRow& row) {
    return row.position + 1 - __popcll(row.ancestors);
  }

  const int32_t* pages_;
  uint64_t ancestors_;
  int root_;
};

// One value of the first head, from a cache of any type.
__device__ __forceinline__ float cached_value(const CacheRows& cache, int slot, int index) {
  const std::byte* row = cache.row(0, slot);
  if (cache.is_fp8()) return e4m3_to_float(static_cast<uint8_t>(row[index])) * cache.scale(0, slot);
  if (cache.value_bytes == 2) return bf16_to_float(reinterpret_cast<const uint16_t*>(row)[index]);
  return reinterpret_cast<const float*>(row)[index];
}

// Eight E4M3 codes times a power of two, which BF16 holds exactly.
__device__ __forceinline__ uint4 widen_fp8_run(uint32_t low, uint32_t high, float scale) {
  const uint32_t scales = make_pair(scale, scale);
  const auto widen = [&](uint32_t signed_codes) {
    return multiply_pairs(unshrink_e4m3(signed_codes << 4 & 0x87f087f0), scales);
  };
  return {widen(signed_bytes<0>(low)), widen(signed_bytes<2>(low)), widen(signed_bytes<0>(high)),
          widen(signed_bytes<2>(high))};
}

}  // namespace tacit::cuda
