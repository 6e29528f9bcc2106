#pragma once

#include "backend/cuda/kernels/common.cuh"

// How the threads of a row program share the work on a row.
namespace tacit::cuda {

inline constexpr int kMostRowThreads = 1024;

// A thread for each run.
constexpr int threads_for(int width) {
  constexpr int kWarpValues = kLanes * kRunValues;
  return std::clamp((width + kWarpValues - 1) / kWarpValues * kLanes, +kLanes, +kMostRowThreads);
}

// Some of a block's threads, which share a loop: the first few, or one warp.
struct Team {
  static constexpr int kOutsider = 1 << 30;

  int member;
  int size;

  static __device__ __forceinline__ Team block() { return {thread_index(), thread_count()}; }
  static __device__ __forceinline__ Team warp() { return {lane_index(), kLanes}; }

  // The order of a sum depends on its team, so that must not depend on the rest of the program.
  static __device__ __forceinline__ Team for_width(int width) {
    const int size = threads_for(width);
    return {thread_index() < size ? thread_index() : kOutsider, size};
  }

  __device__ __forceinline__ float sum(float value) const {
    return size == kLanes ? sum_lanes(value) : sum_block(value, shared_as<float>());
  }

  // Calls use(i, load(i)) for each i in [0, count).
  template <int kBatch = 2, class Load, class Use>
  __device__ __forceinline__ void for_each(int count, const Load& load, const Use& use) const {
    for (int first = member; first < count; first += kBatch * size) {
      std::array<decltype(load(0)), kBatch> loaded{};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * size < count) loaded[i] = load(first + i * size);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * size < count) use(first + i * size, loaded[i]);
      }
    }
  }
};

}  // namespace tacit::cuda
