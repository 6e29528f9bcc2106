#pragma once

#include "backend/cpu/kernels/tiling.h"

// How each quantised format is best prefetched. Each choice was measured on Zen 4, Zen 5 or
// Skylake, and none changes a result.
namespace tacit::cpu::TACIT_ISA {

struct PrefetchPlan {
  int64_t ahead = kStreamAheadBytes;  // where a tile makes the only pass over the weights
  int level = kFirstLevel;
  int64_t further = 0;  // bytes beyond `ahead` for an earlier request, or 0 for none
};

// A product with more inputs than this no longer just waits for memory.
inline constexpr int kStreamingInputs = 2;

#if defined(TACIT_AVX512) && defined(TACIT_PAIRED_DOT)
inline constexpr bool kPrefetchesTwice = false;  // on Skylake, once is 6% faster
#else
inline constexpr bool kPrefetchesTwice = true;
#endif

template <class Stored>
consteval PrefetchPlan prefetch_plan(int tile_inputs = 1) {
  // A long block is read out of order, which defeats the processor's own prefetching. It streams
  // fastest in two stages: from memory far ahead, and again just before its use. The longest needs
  // even the second stage to be a whole block early.
  if (kPrefetchesTwice && Stored::kRuns == 8) {
    const bool longest = kLanes == 16 && Stored::kBytes * kStripRows > 6 << 10;
    return longest ? PrefetchPlan{.ahead = 8 << 10, .level = kSecondLevel, .further = 8 << 10}
                   : PrefetchPlan{.ahead = 1 << 10, .further = 7 << 10};
  }
  // Wide tiles fetch a whole chunk ahead, which would crowd the first-level cache.
  return {.level = tile_inputs > kStreamingInputs ? kSecondLevel : kFirstLevel};
}

// On weights that are read strictly in order, AMD's own prefetching measures faster than ours, and
// Intel's a fifth slower.
TACIT_INLINE bool streams_best_unaided() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// Zen 5 is a quarter faster than by any plan above if a single pass is fetched once, this far ahead
// and into the first-level cache alone.
inline constexpr int64_t kPassingAheadBytes = 8 << 10;

TACIT_INLINE bool streams_best_in_passing() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

}  // namespace tacit::cpu::TACIT_ISA
