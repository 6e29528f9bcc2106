#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "backend/cuda/kernels/ptx.cuh"
#include "backend/cuda/kernels/staged.h"

// Small pieces that many kernels use.
namespace tacit::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kLineBytes = 128;
inline constexpr int kSectorBytes = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

__device__ __forceinline__ int thread_index() {
  return static_cast<int>(threadIdx.x);
}

__device__ __forceinline__ int thread_count() {
  return static_cast<int>(blockDim.x);
}

__device__ __forceinline__ int lane_index() {
  return static_cast<int>(threadIdx.x % kLanes);
}

__device__ __forceinline__ int warp_index() {
  return static_cast<int>(threadIdx.x / kLanes);
}

// The g and t of a tensor-core tile's lane 4g + t.
__device__ __forceinline__ int quad_index() {
  return lane_index() / 4;
}

__device__ __forceinline__ int place_in_quad() {
  return lane_index() % 4;
}

template <class T>
__device__ __forceinline__ T* shared_as() {
  return reinterpret_cast<T*>(shared_memory());
}

// For a kernel that has nothing to do before it waits.
__device__ __forceinline__ void begin_kernel() {
  allow_next_kernel();
  wait_for_earlier_kernels();
}

__device__ __forceinline__ int warp_count() {
  return static_cast<int>(blockDim.x / kLanes);
}

__device__ __forceinline__ float sigmoid(float x) {
  return 1 / (1 + expf(-x));
}

__device__ __forceinline__ float softplus(float x) {
  return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

// Over the lanes that are a multiple of kApart from each other in each aligned run of kWidth, all
// of which get the result.
template <int kWidth = kLanes, int kApart = 1>
__device__ __forceinline__ float sum_lanes(float value) {
#pragma unroll
  for (int distance = kWidth / 2; distance >= kApart; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

template <int kWidth = kLanes, int kApart = 1>
__device__ __forceinline__ float max_lanes(float value) {
#pragma unroll
  for (int distance = kWidth / 2; distance >= kApart; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

// The sum over this lane and those before it.
template <class T>
__device__ __forceinline__ T running_sum_lanes(T value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// Gives every warp the values of all warps' last lanes, one to a lane, and `rest` in the lanes left
// over. `exchange` is kLanes values of shared memory.
template <class T>
__device__ __forceinline__ T gather_warps(T value, T rest, T* exchange) {
  __syncthreads();
  if (lane_index() == kLanes - 1) exchange[warp_index()] = value;
  __syncthreads();
  return lane_index() < warp_count() ? exchange[lane_index()] : rest;
}

__device__ __forceinline__ float sum_block(float value, float* exchange) {
  return sum_lanes(gather_warps(sum_lanes(value), 0.0F, exchange));
}

template <class T>
struct RunningSum {
  T before;  // over the threads before this one
  T total;
};

template <class T>
__device__ __forceinline__ RunningSum<T> running_sum_block(T value, T* exchange) {
  const T in_warp = running_sum_lanes(value);
  const T warps = running_sum_lanes(gather_warps(in_warp, T{0}, exchange));
  const T earlier_warps = __shfl_sync(kWholeWarp, warps, (warp_index() + kLanes - 1) % kLanes);
  const T earlier_lanes = __shfl_up_sync(kWholeWarp, in_warp, 1);
  return {(warp_index() > 0 ? earlier_warps : 0) + (lane_index() > 0 ? earlier_lanes : 0),
          __shfl_sync(kWholeWarp, warps, kLanes - 1)};
}

// The place of a set bit that has `below` others under it.
__device__ __forceinline__ int nth_set_bit(uint64_t bits, int below) {
#pragma unroll 1
  for (; below > 0; --below) bits &= bits - 1;
  return __ffsll(static_cast<int64_t>(bits)) - 1;
}

// Orders floats as unsigned integers, with -0 equal to 0.
__device__ __forceinline__ uint32_t rank_of(float score) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  return bits ^ (static_cast<uint32_t>(static_cast<int32_t>(bits) >> 31) | 0x80000000);
}

__device__ __forceinline__ float first_of_pair(uint32_t pair) {
  return std::bit_cast<float>(pair << 16);
}

__device__ __forceinline__ float second_of_pair(uint32_t pair) {
  return std::bit_cast<float>(pair & 0xffff0000);
}

__device__ __forceinline__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  return fma_pairs(a, b, 0x80008000);
}

__device__ __forceinline__ uint32_t add_pairs(uint32_t a, uint32_t b) {
  return fma_pairs(a, 0x3f803f80, b);
}

// E4M3 codes whose bits have been moved into BF16's fields are 2^120 times too small.
__device__ __forceinline__ uint32_t unshrink_e4m3(uint32_t pair) {
  return multiply_pairs(pair, 0x7b807b80);
}

// The E4M3 codes in bytes 1 and 3, exactly.
__device__ __forceinline__ uint32_t e4m3_pair(uint32_t bytes) {
  return unshrink_e4m3(mask_and_set(bytes, 0x80008000, bytes >> 4 & 0x07f007f0));
}

// Word `index` of four, for an index that is known when compiling.
__device__ __forceinline__ uint32_t word_of(uint4 words, int index) {
  if (index < 2) return index == 0 ? words.x : words.y;
  return index == 2 ? words.z : words.w;
}

// Value `index` of a tensor-core tile's sums, likewise.
__device__ __forceinline__ float value_of(float4 values, int index) {
  if (index < 2) return index == 0 ? values.x : values.y;
  return index == 2 ? values.z : values.w;
}

// Writes a tensor-core tile's sums transposed, as [8][16] with its rows `stride` apart. A stride of
// 4 more than a multiple of 16 spreads the lanes over all banks.
__device__ __forceinline__ void store_transposed(float4 sums, float* to, int stride) {
  float* own = to + 2 * place_in_quad() * stride + quad_index();
  own[0] = sums.x;
  own[stride] = sums.y;
  own[8] = sums.z;
  own[stride + 8] = sums.w;
}

__device__ __forceinline__ void store_staged(const Staged& staged, int64_t row, int head,
                                             int column, float value) {
  const int64_t index = row * staged.stride + int64_t{head} * staged.head_stride + column;
  if (staged.is_float) {
    static_cast<float*>(staged.data)[index] = value;
  } else {
    static_cast<uint16_t*>(staged.data)[index] = static_cast<uint16_t>(make_pair(value, 0));
  }
}

}  // namespace tacit::cuda
