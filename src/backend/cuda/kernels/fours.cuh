#pragma once

#include "backend/cuda/kernels/common.cuh"

// Four neighbouring values of a row at a time: in one access where they are whole and aligned.
namespace tacit::cuda {

constexpr int fours_in(int width) {
  return (width + 3) / 4;
}

__device__ __forceinline__ float4 all_four(float value) {
  return {value, value, value, value};
}

template <class Function>
__device__ __forceinline__ float4 map_four(float4 a, const Function& function) {
  return {function(a.x), function(a.y), function(a.z), function(a.w)};
}

template <class Function>
__device__ __forceinline__ float4 map_four(float4 a, float4 b, const Function& function) {
  return {function(a.x, b.x), function(a.y, b.y), function(a.z, b.z), function(a.w, b.w)};
}

__device__ __forceinline__ float4 fma_fours(float4 a, float4 b, float4 c) {
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

__device__ __forceinline__ float4 scale_four(float4 a, float factor) {
  return {a.x * factor, a.y * factor, a.z * factor, a.w * factor};
}

// Adds the products of `a` and `b` to `sum`, last first.
__device__ __forceinline__ float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
}

// The scale of a norm, and its use.
__device__ __forceinline__ float inverse_root(float squares, int count, float epsilon) {
  return 1 / sqrtf(squares / static_cast<float>(count) + epsilon);
}

__device__ __forceinline__ float4 weigh_four(float4 x, float scale, float4 weight) {
  return map_four(x, weight, [&](float value, float own) { return value * scale * own; });
}

__device__ __forceinline__ float sum_four(float4 a) {
  return (a.x + a.y) + (a.z + a.w);
}

template <class Value>
__device__ __forceinline__ bool is_one_access(const Value* first, int left) {
  return left >= 4 && reinterpret_cast<uintptr_t>(first) % (4 * sizeof(Value)) == 0;
}

// Zeros from `width` on.
__device__ __forceinline__ float4 load_four(const float* row, int width, int index) {
  const float* first = row + 4 * index;
  const int left = width - 4 * index;
  if (is_one_access(first, left)) return *reinterpret_cast<const float4*>(first);
  const auto value = [&](int i) { return i < left ? first[i] : 0; };
  return {value(0), value(1), value(2), value(3)};
}

__device__ __forceinline__ float4 widen_pairs(uint2 pairs) {
  return {first_of_pair(pairs.x), second_of_pair(pairs.x), first_of_pair(pairs.y),
          second_of_pair(pairs.y)};
}

__device__ __forceinline__ uint2 narrow_four(float4 values) {
  return {make_pair(values.x, values.y), make_pair(values.z, values.w)};
}

// Like load_four(), from the first row of `staged`.
__device__ __forceinline__ float4 load_four(const Staged& staged, int width, int index) {
  if (staged.is_float) return load_four(static_cast<const float*>(staged.data), width, index);
  const uint16_t* first = static_cast<const uint16_t*>(staged.data) + 4 * index;
  const int left = width - 4 * index;
  if (is_one_access(first, left)) return widen_pairs(*reinterpret_cast<const uint2*>(first));
  const auto value = [&](int i) { return i < left ? first_of_pair(first[i]) : 0; };
  return {value(0), value(1), value(2), value(3)};
}

__device__ __forceinline__ float4 add_fours(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ __forceinline__ void store_four(float* row, int width, int index, float4 values) {
  float* first = row + 4 * index;
  const int left = width - 4 * index;
  if (is_one_access(first, left)) {
    *reinterpret_cast<float4*>(first) = values;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < left) first[i] = value_of(values, i);
  }
}

// Adds instead. Nothing else may write the values meanwhile, or the order of the sums would vary.
__device__ __forceinline__ void accumulate_four(float* first, int count, float4 values) {
  if (is_one_access(first, count)) return add_in_memory(reinterpret_cast<float4*>(first), values);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) atomicAdd(first + i, value_of(values, i));
  }
}

// Like store_four(), into the first row of `staged`.
__device__ __forceinline__ void store_four(const Staged& staged, int width, int index,
                                           float4 values) {
  if (staged.is_float) return store_four(static_cast<float*>(staged.data), width, index, values);
  uint16_t* first = static_cast<uint16_t*>(staged.data) + 4 * index;
  const int left = width - 4 * index;
  const uint2 pairs = narrow_four(values);
  if (is_one_access(first, left)) {
    *reinterpret_cast<uint2*>(first) = pairs;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < left) first[i] = static_cast<uint16_t>((i < 2 ? pairs.x : pairs.y) >> (i % 2 * 16));
  }
}

}  // namespace tacit::cuda
