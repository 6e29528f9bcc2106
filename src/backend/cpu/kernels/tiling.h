#pragma once

#include <type_traits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/isa.h"

// What the int8 and float tiles have in common. A tile keeps the sums of a few vectors of rows and
// a few inputs in registers while it runs along the rows.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kStripVectors = kStripRows / kLanes;

// The cache that a prefetch fills, numbered as __builtin_prefetch numbers them.
inline constexpr int kFirstLevel = 3;
inline constexpr int kSecondLevel = 2;
inline constexpr int kFirstLevelOnly = 0;

// How far ahead a single pass over the weights prefetches.
inline constexpr int64_t kStreamAheadBytes = 4 << 10;

// Fetches weights ahead of their use, a little at every step of a tile, so that the wait for memory
// overlaps arithmetic. It may run past the end of the weights, which is harmless.
struct Prefetcher {
  const std::byte* next = nullptr;
  int64_t step_bytes = 0;
  bool is_passing = false;  // the bytes are used once, and so displace nothing in the larger caches

  // Covers `bytes` bytes from `start` in `steps` steps.
  TACIT_INLINE static Prefetcher over(const std::byte* start, int64_t bytes, int64_t steps,
                                      bool is_passing = false) {
    return {start, (bytes + steps - 1) / steps, is_passing};
  }

  // With kFurther, it also fetches that many bytes further on, into the second-level cache only.
  template <int kLevel = kFirstLevel, int64_t kFurther = 0>
  TACIT_INLINE void step() {
    if (is_passing) {
      for (int64_t done = 0; done < step_bytes; done += kCacheLine) {
        __builtin_prefetch(next + done, 0, kFirstLevelOnly);
      }
    } else {
      for (int64_t done = 0; done < step_bytes; done += kCacheLine) {
        if constexpr (kFurther > 0) __builtin_prefetch(next + done + kFurther, 0, kSecondLevel);
        __builtin_prefetch(next + done, 0, kLevel);
      }
    }
    next += step_bytes;
  }
};

// The inputs of one tile, and those of the next, which are prefetched: they are often scattered.
template <int kInputs>
struct TileInputs {
  const std::byte* rows[kInputs];
  const std::byte* const* next;

  TACIT_INLINE TileInputs(const std::byte* const* inputs, int64_t remaining)
      : next(inputs + smaller<int64_t>(kInputs, remaining - kInputs)) {
    TACIT_UNROLL
    for (int input = 0; input < kInputs; ++input) rows[input] = inputs[input];
  }

  TACIT_INLINE void prefetch_next(int64_t offset) const {
    TACIT_UNROLL
    for (int input = 0; input < kInputs; ++input) __builtin_prefetch(next[input] + offset);
  }
};

template <int kVectors, int kInputs>
struct TileSums {
  F32 values[kInputs][kVectors];

  TACIT_INLINE void start(const StripSums* sums, int64_t first_vector, bool from_zero) {
    TACIT_UNROLL
    for (int input = 0; input < kInputs; ++input) {
      TACIT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        values[input][v] =
            from_zero ? F32{} : load<F32>(sums[input].values + (first_vector + v) * kLanes);
      }
    }
  }

  TACIT_INLINE void finish(StripSums* sums, int64_t first_vector) const {
    TACIT_UNROLL
    for (int input = 0; input < kInputs; ++input) {
      TACIT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        store(sums[input].values + (first_vector + v) * kLanes, values[input][v]);
      }
    }
  }
};

// Calls body(constant) with `count`, from 1 to kMost, as a compile-time constant.
template <int kMost, class Body>
TACIT_INLINE void with_constant(int64_t count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body(std::integral_constant<int, kMost>());
}

// Calls body(first, constant size) for tiles that cover `count` inputs. The last two share what is
// left for them evenly, since a very small tile leaves the multipliers idle.
template <int kMost, class Body>
TACIT_INLINE void for_each_tile(int64_t count, const Body& body) {
  for (int64_t first = 0; first < count;) {
    const int64_t left = count - first;
    const int64_t size =
        left > kMost && left < 2 * int64_t{kMost} ? (left + 1) / 2 : smaller<int64_t>(left, kMost);
    with_constant<kMost>(size, [&](auto constant) { body(first, constant); });
    first += size;
  }
}

}  // namespace tacit::cpu::TACIT_ISA
