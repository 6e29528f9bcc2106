#pragma once

#include "backend/cpu/kernels/float_tile.h"

// Products of a strip of F32 queries with BF16 keys, for processors that cannot multiply BF16. A
// tile's keys are widened first, a vector at a time: widening each value as it is splat would take
// as long as multiplying by it.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int64_t kQueryPairBytes = F32Values::kPairWords * kWordStride;
inline constexpr int64_t kWidenedPairs = kChunkBytes / kQueryPairBytes;
static_assert(kWidenedPairs % kLanes == 0);

// A chunk of one key: the first value of each pair, and then the second.
struct alignas(kCacheLine) WidenedKey {
  float halves[2][kWidenedPairs];

  TACIT_INLINE void fill(const std::byte* key, int64_t pairs) {
    int64_t pair = 0;
    for (; pair + kLanes <= pairs; pair += kLanes) put(pair, load<U32>(key + 4 * pair));
    if (pair == pairs) return;
    U32 rest{};
    std::memcpy(&rest, key + 4 * pair, 4 * (pairs - pair));
    put(pair, rest);
  }

  TACIT_INLINE void put(int64_t first_pair, U32 pairs) {
    store(halves[0] + first_pair, bf16_half(pairs, 0));
    store(halves[1] + first_pair, bf16_half(pairs, 1));
  }
};

template <int kVectors, int kKeys>
[[gnu::noinline]] void widened_tile(const FloatProduct& product, const WidenedKey* widened,
                                    int64_t first_vector, int64_t first_key, StripSums* scores) {
  const TileInputs<kKeys> keys(product.inputs + first_key, product.count - first_key);
  const std::byte* queries = product.strip + first_vector * kVectorBytes;
  TileSums<kVectors, kKeys> sums;
  sums.start(scores + first_key, first_vector, product.from_zero);
  for (int64_t pair = 0; pair < product.pairs; ++pair, queries += kQueryPairBytes) {
    if (pair % kPrefetchPairs == 0) keys.prefetch_next(product.input_offset + 4 * pair);
    TACIT_UNROLL
    for (int64_t half = 0; half < 2; ++half) {
      TACIT_UNROLL
      for (int key = 0; key < kKeys; ++key) {
        const F32 value = splat(widened[key].halves[half][pair]);
        TACIT_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          F32& sum = sums.values[key][v];
          sum = multiply_add(F32Values::from_strip(queries + v * kVectorBytes, half), value, sum);
        }
      }
    }
  }
  sums.finish(scores + first_key, first_vector);
}

inline void multiply_widened_chunk(const FloatProduct& chunk, StripSums* scores) {
  for_each_tile<kFloatTileInputs>(chunk.count, [&](int64_t first, auto size) {
    WidenedKey widened[size];
    for (int key = 0; key < size; ++key) {
      widened[key].fill(chunk.inputs[first + key] + chunk.input_offset, chunk.pairs);
    }
    for (int64_t vector = 0; vector < chunk.vectors; vector += 2) {
      if (vector + 1 == chunk.vectors) {
        widened_tile<1, size>(chunk, widened, vector, first, scores);
      } else {
        widened_tile<2, size>(chunk, widened, vector, first, scores);
      }
    }
  });
}

// Takes the first `vectors` vectors of the strip. `key_dim` is even.
inline void multiply_widened_keys(const std::byte* strip, int64_t key_dim, int64_t vectors,
                                  const std::byte* const* keys, int64_t count, StripSums* scores) {
  for (int64_t first = 0; first < key_dim / 2; first += kWidenedPairs) {
    multiply_widened_chunk({.strip = strip + first * kQueryPairBytes,
                            .pairs = smaller(kWidenedPairs, key_dim / 2 - first),
                            .vectors = vectors,
                            .inputs = keys,
                            .count = count,
                            .input_offset = 4 * first,
                            .input_stride = 4,
                            .from_zero = first == 0},
                           scores);
  }
}

}  // namespace tacit::cpu::TACIT_ISA
