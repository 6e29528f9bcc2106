#pragma once

#include "backend/cpu/kernels/tiling.h"

// Products of a strip of floats with rows of floats, two values along the rows at a time.
namespace tacit::cpu::TACIT_ISA {

// Each format gives value `half` of a pair: in every lane from a strip, or one from a row, splat.
// `stride` is the bytes from one word of a row to the next.
struct F32Values {
  static constexpr int64_t kPairWords = 2;

  TACIT_INLINE static F32 from_strip(const std::byte* pair, int64_t half) {
    return load<F32>(pair + half * kWordStride);
  }
  TACIT_INLINE static F32 from_row(const std::byte* pair, int64_t half, int64_t stride) {
    return (F32)splat_word(pair + half * stride);
  }
};

struct Bf16Values {
  static constexpr int64_t kPairWords = 1;

  TACIT_INLINE static F32 from_strip(const std::byte* pair, int64_t half) {
    return bf16_half(load<U32>(pair), half);
  }
  TACIT_INLINE static F32 from_row(const std::byte* pair, int64_t half, int64_t /*stride*/) {
    return bf16_half(splat_word(pair), half);
  }
};

struct F16Values {
  static constexpr int64_t kPairWords = 1;

  TACIT_INLINE static F32 from_strip(const std::byte* pair, int64_t half) {
    return f16_half(load<U32>(pair), half);
  }
};

struct FloatProduct {
  const std::byte* strip;  // at the first pair to use
  int64_t pairs;
  int64_t vectors;  // how many of the strip's vectors are wanted, from the first
  const std::byte* const* inputs;
  int64_t count;
  int64_t input_offset;  // bytes to the first pair to use
  int64_t input_stride;  // bytes from one word of an input to the next
  bool from_zero;        // or else adds to the sums
};

// A tile prefetches once in this many pairs.
inline constexpr int64_t kPrefetchPairs = 16;

template <class Weights, class Inputs, int kVectors, int kInputs>
TACIT_INLINE void add_pair(const std::byte* weights, const TileInputs<kInputs>& inputs,
                           int64_t offset, int64_t stride, TileSums<kVectors, kInputs>& sums) {
#if defined(TACIT_BF16_DOT)
  if constexpr (std::is_same_v<Weights, Bf16Values> && std::is_same_v<Inputs, Bf16Values>) {
    TACIT_UNROLL
    for (int input = 0; input < kInputs; ++input) {
      const U32 pair = splat_word(inputs.rows[input] + offset);
      TACIT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        F32& sum = sums.values[input][v];
        sum = bf16_dot_add(load<U32>(weights + v * kVectorBytes), pair, sum);
      }
    }
    return;
  }
#endif
  TACIT_UNROLL
  for (int64_t half = 0; half < 2; ++half) {
    TACIT_UNROLL
    for (int input = 0; input < kInputs; ++input) {
      const F32 value = Inputs::from_row(inputs.rows[input] + offset, half, stride);
      TACIT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        F32& sum = sums.values[input][v];
        sum = multiply_add(Weights::from_strip(weights + v * kVectorBytes, half), value, sum);
      }
    }
  }
}

template <class Weights, class Inputs, int kVectors, int kInputs>
[[gnu::noinline]] void float_tile(const FloatProduct& product, int64_t first_vector,
                                  int64_t first_input, Prefetcher& prefetcher,
                                  StripSums* all_sums) {
  const TileInputs<kInputs> inputs(product.inputs + first_input, product.count - first_input);
  constexpr int64_t kPairBytes = Weights::kPairWords * kWordStride;
  const int64_t stride = product.input_stride;
  const std::byte* weights = product.strip + first_vector * kVectorBytes;
  int64_t offset = product.input_offset;
  TileSums<kVectors, kInputs> sums;
  sums.start(all_sums + first_input, first_vector, product.from_zero);
  for (int64_t left = product.pairs; left > 0; left -= kPrefetchPairs) {
    prefetcher.step();
    inputs.prefetch_next(offset);
    const std::byte* end = weights + smaller(left, kPrefetchPairs) * kPairBytes;
    do {
      add_pair<Weights, Inputs>(weights, inputs, offset, stride, sums);
      weights += kPairBytes;
      offset += Inputs::kPairWords * stride;
      pin(offset);
    } while (weights != end);
  }
  sums.finish(all_sums + first_input, first_vector);
}

// Covers a product with tiles, and meanwhile prefetches `bytes` bytes from `ahead`.
template <class Weights, class Inputs>
void multiply_floats(const FloatProduct& product, StripSums* sums, const std::byte* ahead = nullptr,
                     int64_t bytes = 0) {
  const int64_t steps = (product.pairs + kPrefetchPairs - 1) / kPrefetchPairs;
  if (product.count == 1) {
    // One input needs the whole width of the strip to keep enough sums in flight.
    Prefetcher prefetcher = Prefetcher::over(ahead, bytes, steps);
    float_tile<Weights, Inputs, kStripVectors, 1>(product, 0, 0, prefetcher, sums);
    return;
  }
  const int64_t tiles = (product.count + kFloatTileInputs - 1) / kFloatTileInputs;
  Prefetcher prefetcher =
      Prefetcher::over(ahead, bytes, steps * tiles * ((product.vectors + 1) / 2));
  for_each_tile<kFloatTileInputs>(product.count, [&](int64_t first, auto size) {
    for (int64_t vector = 0; vector < product.vectors; vector += 2) {
      if (size == kFloatTileInputs && vector + 1 == product.vectors) {
        float_tile<Weights, Inputs, 1, kFloatTileInputs>(product, vector, first, prefetcher, sums);
      } else {
        float_tile<Weights, Inputs, 2, size>(product, vector, first, prefetcher, sums);
      }
    }
  });
}

// The most of a strip that stays in a first-level cache while inputs stream past it.
inline constexpr int64_t kChunkBytes = 20 << 10;

// Multiplies a whole strip by contiguous rows, a chunk at a time. `streaming` says that the strip
// comes from main memory, and is worth prefetching.
template <class Weights, class Inputs>
void multiply_float_strip(const std::byte* strip, int64_t width, int64_t vectors,
                          const std::byte* const* inputs, int64_t count, bool streaming,
                          StripSums* sums) {
  constexpr int64_t kPairBytes = Weights::kPairWords * kWordStride;
  constexpr int64_t kMostPairs = kChunkBytes / kPairBytes;
  const int64_t all_pairs = (width + 1) / 2;
  const int64_t chunks = count == 1 ? 1 : (all_pairs + kMostPairs - 1) / kMostPairs;
  const int64_t chunk_pairs = (all_pairs + chunks - 1) / chunks;
  const int64_t distance = count == 1 ? kStreamAheadBytes : chunk_pairs * kPairBytes;
  for (int64_t first = 0; first < all_pairs; first += chunk_pairs) {
    const FloatProduct chunk{.strip = strip + first * kPairBytes,
                             .pairs = smaller(chunk_pairs, all_pairs - first),
                             .vectors = vectors,
                             .inputs = inputs,
                             .count = count,
                             .input_offset = first * Inputs::kPairWords * 4,
                             .input_stride = 4,
                             .from_zero = first == 0};
    multiply_floats<Weights, Inputs>(chunk, sums, chunk.strip + distance,
                                     streaming ? chunk.pairs * kPairBytes : 0);
  }
}

}  // namespace tacit::cpu::TACIT_ISA
