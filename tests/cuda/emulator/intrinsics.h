#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "cuda/emulator/device.h"

// The keywords, variables and functions that nvcc gives to device code.

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

inline constexpr const uint3& threadIdx = tacit::emulator::running.thread;
inline constexpr const uint3& blockIdx = tacit::emulator::running.block;
inline constexpr const dim3& blockDim = tacit::emulator::running.block_size;
inline constexpr const dim3& gridDim = tacit::emulator::running.grid_size;

namespace tacit::emulator {

template <class T>
T value_of_lane(unsigned mask, T value, uint32_t source, Site site) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  Lane& lane = *running.lane;
  std::memcpy(&lane.value, &value, sizeof value);
  lane.source = source;
  meet_warp(shuffle, site, mask);
  std::memcpy(&value, &lane.result, sizeof value);
  return value;
}

// Collectives see the values as 64-bit signed numbers, which hold both kinds of 32-bit one.
template <class T>
T combine_lanes(Collective collective, unsigned mask, T value, Site site) {
  Lane& lane = *running.lane;
  lane.value = static_cast<uint64_t>(static_cast<int64_t>(value));
  meet_warp(collective, site, mask);
  return static_cast<T>(lane.result);
}

}  // namespace tacit::emulator

// NOLINTBEGIN(readability-identifier-naming)
#define TACIT_SITE tacit::emulator::Site site = tacit::emulator::Site::current()

inline void __syncthreads(TACIT_SITE) {
  tacit::emulator::meet_block(false, site);
}

inline int __syncthreads_or(int predicate, TACIT_SITE) {
  return tacit::emulator::meet_block(predicate != 0, site) ? 1 : 0;
}

inline void __syncwarp(unsigned mask = ~0U, TACIT_SITE) {
  tacit::emulator::meet_warp(tacit::emulator::synchronize, site, mask);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, TACIT_SITE) {
  const uint32_t first = tacit::emulator::running.lane_index & -width;
  return tacit::emulator::value_of_lane(mask, value, first + (source & (width - 1)), site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, TACIT_SITE) {
  const uint32_t lane = tacit::emulator::running.lane_index;
  return tacit::emulator::value_of_lane(mask, value, (lane ^ bits) % 32, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, TACIT_SITE) {
  const uint32_t lane = tacit::emulator::running.lane_index;
  return tacit::emulator::value_of_lane(mask, value, lane < distance ? lane : lane - distance,
                                        site);
}

inline unsigned __ballot_sync(unsigned mask, int predicate, TACIT_SITE) {
  return tacit::emulator::combine_lanes<unsigned>(tacit::emulator::ballot, mask, predicate, site);
}

template <class T>
T __reduce_add_sync(unsigned mask, T value, TACIT_SITE) {
  return tacit::emulator::combine_lanes(tacit::emulator::reduce_add, mask, value, site);
}

template <class T>
T __reduce_min_sync(unsigned mask, T value, TACIT_SITE) {
  return tacit::emulator::combine_lanes(tacit::emulator::reduce_min, mask, value, site);
}

template <class T>
T __reduce_max_sync(unsigned mask, T value, TACIT_SITE) {
  return tacit::emulator::combine_lanes(tacit::emulator::reduce_max, mask, value, site);
}

#undef TACIT_SITE

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto chosen = [&](int place) {
    return static_cast<unsigned>(bytes >> 8 * (selector >> 4 * place & 7) & 0xff) << 8 * place;
  };
  return chosen(0) | chosen(1) | chosen(2) | chosen(3);
}

inline int __popc(unsigned bits) {
  return std::popcount(bits);
}

inline int __popcll(unsigned long long bits) {
  return std::popcount(bits);
}

inline int __clzll(long long bits) {
  return std::countl_zero(static_cast<uint64_t>(bits));
}

inline int __ffs(int bits) {
  return __builtin_ffs(bits);
}

inline int __ffsll(long long bits) {
  return __builtin_ffsll(bits);
}

inline void sincospif(float half_turns, float* sine, float* cosine) {
  *sine = static_cast<float>(std::sin(std::numbers::pi * half_turns));
  *cosine = static_cast<float>(std::cos(std::numbers::pi * half_turns));
}

// One thread runs at a time, so plain accesses are atomic and in order.

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  const T old = *address;
  *address = old + value;
  return old;
}

template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  const T old = *address;
  *address = old < value ? value : old;
  return old;
}

inline void __threadfence() {}
inline void __threadfence_system() {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

template <class T>
T __ldcg(const T* address) {
  return *address;
}
// NOLINTEND(readability-identifier-naming)
