// Attention and the indexer, as strip products. The queries that share keys form the strips, so
// that the cached rows are the inputs, read in place wherever they lie. Scores come out with one
// query in each lane, where a softmax needs no horizontal step.

#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/few_queries.h"
#include "backend/cpu/kernels/float_tile.h"
#include "backend/cpu/kernels/widened_keys.h"
#include "base/arithmetic.h"

namespace tacit::cpu::TACIT_ISA {
namespace {

constexpr int64_t kGroupStrips = kGroupQueries / kStripRows;

// What a cache of format `Cache` is multiplied by: queries, and softmax weights.
template <class Cache>
using Operand = std::conditional_t<kHasBf16Dot, Cache, F32Values>;

TACIT_INLINE int64_t vectors_for(int64_t lanes) {
  return smaller(kStripVectors, (lanes + kLanes - 1) / kLanes);
}

// scores[key] = the products of that key with the queries from strip number `strip`.
template <class Cache>
void score_keys(const std::byte* strips, int64_t strip, int64_t queries, int64_t key_dim,
                const std::byte* const* keys, int64_t count, StripSums* scores) {
  const int64_t bytes = key_dim / 2 * Operand<Cache>::kPairWords * kWordStride;
  const std::byte* own = strips + strip * bytes;
  const int64_t vectors = vectors_for(queries - strip * kStripRows);
  if constexpr (std::is_same_v<Operand<Cache>, Cache>) {
    multiply_float_strip<Cache, Cache>(own, key_dim, vectors, keys, count, /*streaming=*/false,
                                       scores);
  } else {
    multiply_widened_keys(own, key_dim, vectors, keys, count, scores);
  }
}

// Neither may be subnormal, which the processor's own rounding takes for zero.
TACIT_INLINE U32 round_to_bf16_pairs(F32 even, F32 odd) {
#if defined(TACIT_BF16_DOT)
  return pair_as_bf16(even, odd);
#else
  return round_to_bf16(even) >> 16 | round_to_bf16(odd);
#endif
}

// Replaces the scores in one vector of lanes by exp(score - largest), in the format `Weights`. An
// odd count of keys is padded with a zero.
template <class Weights, bool kSeesAll>
void exponentiate_lanes(const AttentionSegment& segment, int64_t query, StripSums* scores,
                        const AttentionPart& out) {
  const int64_t lane = query % kStripRows;
  const I32 visible = load<I32>(segment.visible + query);
  const F32 scale = splat(segment.scale);
  const auto count = static_cast<int32_t>(segment.count);
  const auto if_seen = [&](int32_t key, F32 value, F32 otherwise) TACIT_INLINE_LAMBDA {
    return kSeesAll ? value : (key < visible ? value : otherwise);
  };
  const auto score_of = [&](int32_t key) TACIT_INLINE_LAMBDA {
    return load<F32>(scores[key].values + lane) * scale;
  };

  F32 largest = splat(kLowestScore);
  F32 largest_odd = largest;
  for (int32_t key = 0; key < count; key += 2) {
    largest = larger(if_seen(key, score_of(key), largest), largest);
    const int32_t odd = smaller(key + 1, count - 1);
    largest_odd = larger(if_seen(odd, score_of(odd), largest_odd), largest_odd);
  }
  largest = larger(largest_odd, largest);

  const auto weight_of = [&](int32_t key) TACIT_INLINE_LAMBDA {
    return if_seen(key, exponential(score_of(key) - largest), F32{});
  };
  F32 total{};
  for (int32_t key = 0; key < count; key += 2) {
    F32 even = weight_of(key);
    F32 odd = key + 1 < count ? weight_of(key + 1) : F32{};
    if constexpr (std::is_same_v<Weights, Bf16Values>) {
      const U32 pairs = round_to_bf16_pairs(even, odd);
      even = bf16_half(pairs, 0);
      odd = bf16_half(pairs, 1);
      store(scores[key / 2].values + lane, pairs);
    } else {
      store(scores[key].values + lane, even);
      store(scores[key + 1].values + lane, odd);
    }
    total += even + odd;
  }
  store(out.largest + query, largest);
  store(out.total + query, total);
}

// The first query of a group sees the fewest keys. Lanes past the last query are never used.
template <class Weights>
void exponentiate(const AttentionSegment& segment, int64_t query, StripSums* scores,
                  const AttentionPart& out) {
  if (segment.visible[query] == segment.count) {
    return exponentiate_lanes<Weights, true>(segment, query, scores, out);
  }
  exponentiate_lanes<Weights, false>(segment, query, scores, out);
}

// Writes 32 columns of two cached rows as one pair of a strip, whose rows are those columns.
template <class Cache>
TACIT_INLINE void pack_value_pair(const std::byte* even, const std::byte* odd, std::byte* pair) {
  TACIT_UNROLL
  for (int64_t offset = 0; offset < kWordStride; offset += kVectorBytes) {
    if constexpr (std::is_same_v<Cache, F32Values>) {
      store(pair + offset, load<F32>(even + offset));
      store(pair + kWordStride + offset, load<F32>(odd + offset));
    } else {
      const U32 low = widen(load<Halves>(even + offset / 2));
      const U32 high = widen(load<Halves>(odd + offset / 2));
      if constexpr (kHasBf16Dot) {
        store(pair + offset, low | high << 16);
      } else {
        store(pair + offset, low << 16);
        store(pair + kWordStride + offset, high << 16);
      }
    }
  }
}

template <class Cache>
void pack_values(const AttentionSegment& segment, Range keys, int64_t column, std::byte* strip) {
  constexpr int64_t kValueBytes = 2 * Cache::kPairWords;
  const int64_t columns = segment.value_dim - column;
  for (int64_t key = keys.begin; key < keys.end; key += 2) {
    // The key that pads an odd count has weight zero, so any finite row will do for it.
    const std::byte* even = segment.values[key] + column * kValueBytes;
    const std::byte* odd = segment.values[smaller(key + 1, keys.end - 1)] + column * kValueBytes;
    if (columns >= kStripRows) {
      pack_value_pair<Cache>(even, odd, strip);
    } else {
      std::byte padded[2][kStripRows * kValueBytes] = {};
      std::memcpy(padded[0], even, columns * kValueBytes);
      std::memcpy(padded[1], odd, columns * kValueBytes);
      pack_value_pair<Cache>(padded[0], padded[1], strip);
    }
    strip += Operand<Cache>::kPairWords * kWordStride;
  }
}

// sums[query] = the weighted sum of 32 columns of the values. `weights` points at each query's
// lane.
template <class Cache>
void weigh_values(const AttentionSegment& segment, int64_t column, const std::byte* const* weights,
                  StripSums* sums) {
  using Format = Operand<Cache>;
  constexpr int64_t kPairBytes = Format::kPairWords * kWordStride;
  constexpr int64_t kChunkPairs = kSegmentKeys / 2 / Format::kPairWords;
  alignas(kCacheLine) std::byte strip[kChunkPairs * kPairBytes];
  for (int64_t first = 0; first < segment.count; first += 2 * kChunkPairs) {
    const int64_t end = smaller(segment.count, first + 2 * kChunkPairs);
    pack_values<Cache>(segment, {first, end}, column, strip);
    const FloatProduct product{.strip = strip,
                               .pairs = (end - first + 1) / 2,
                               .vectors = kStripVectors,
                               .inputs = weights,
                               .count = segment.queries,
                               .input_offset = first / 2 * kPairBytes,
                               .input_stride = kWordStride,
                               .from_zero = first == 0};
    multiply_floats<Format, Format>(product, sums);
  }
}

// Values are read a strip of columns at a time, a pattern that the processor does not foresee.
template <class Cache>
void prefetch_values(const AttentionSegment& segment) {
  const int64_t bytes = segment.value_dim * 2 * Cache::kPairWords;
  for (int64_t key = 0; key < segment.count; ++key) {
    for (int64_t offset = 0; offset < bytes; offset += kCacheLine) {
      __builtin_prefetch(segment.values[key] + offset);
    }
  }
}

template <class Cache>
void attend_to(const AttentionSegment& segment, const AttentionPart& out) {
  if (segment.values != segment.keys) prefetch_values<Cache>(segment);
  StripSums scores[kGroupStrips][kSegmentKeys];
  for (int64_t query = 0; query < segment.queries; query += kLanes) {
    const int64_t strip = query / kStripRows;
    if (query % kStripRows == 0) {
      score_keys<Cache>(segment.query_strips, strip, segment.queries, segment.key_dim, segment.keys,
                        segment.count, scores[strip]);
    }
    exponentiate<Operand<Cache>>(segment, query, scores[strip], out);
  }

  const std::byte* weights[kGroupQueries];
  for (int64_t query = 0; query < segment.queries; ++query) {
    weights[query] =
        reinterpret_cast<const std::byte*>(scores[query / kStripRows]) + query % kStripRows * 4;
  }
  const int64_t width = padded_width(segment.value_dim);
  for (int64_t column = 0; column < width; column += kStripRows) {
    StripSums sums[kGroupQueries];
    weigh_values<Cache>(segment, column, weights, sums);
    for (int64_t query = 0; query < segment.queries; ++query) {
      std::memcpy(out.weighted + query * width + column, sums[query].values, sizeof(StripSums));
    }
  }
}

template <class Cache>
void score_index_of(const IndexScoring& scoring, float* scores) {
  F32 totals[kSegmentKeys] = {};
  StripSums matches[kSegmentKeys];
  for (int64_t head = 0; head < scoring.heads; head += kLanes) {
    if (head % kStripRows == 0) {
      score_keys<Cache>(scoring.query_strips, head / kStripRows, scoring.heads, scoring.key_dim,
                        scoring.keys, scoring.count, matches);
    }
    const F32 weights = load<F32>(scoring.head_weights + head);
    for (int64_t key = 0; key < scoring.count; ++key) {
      const F32 match = load<F32>(matches[key].values + head % kStripRows);
      totals[key] = multiply_add(weights, larger(F32{}, match), totals[key]);
    }
  }
  for (int64_t key = 0; key < scoring.count; ++key) scores[key] = sum_lanes(totals[key]);
}

template <class Cache>
void best_matches_of(const IndexScoring& scoring, float* best) {
  StripSums matches[kSegmentKeys];
  for (int64_t query = 0; query < scoring.heads; query += kLanes) {
    if (query % kStripRows == 0) {
      score_keys<Cache>(scoring.query_strips, query / kStripRows, scoring.heads, scoring.key_dim,
                        scoring.keys, scoring.count, matches);
    }
    F32 largest = splat(kLowestScore);
    for (int64_t key = 0; key < scoring.count; ++key) {
      largest = larger(load<F32>(matches[key].values + query % kStripRows), largest);
    }
    store(best + query, largest);
  }
}

}  // namespace

void attend(const AttentionSegment& segment, const AttentionPart& out) {
  if (suits_few_queries(segment)) return attend_with_few_queries(segment, out);
  if (segment.cache_form == InputForm::kBf16) return attend_to<Bf16Values>(segment, out);
  attend_to<F32Values>(segment, out);
}

void merge_attention(const AttentionPart& later, int64_t queries, int64_t value_dim,
                     const AttentionPart& into) {
  const int64_t width = padded_width(value_dim);
  for (int64_t first = 0; first < queries; first += kLanes) {
    const F32 old_largest = load<F32>(into.largest + first);
    const F32 new_largest = load<F32>(later.largest + first);
    const F32 largest = larger(old_largest, new_largest);
    const F32 old_factor = exponential(old_largest - largest);
    const F32 new_factor = exponential(new_largest - largest);
    store(into.largest + first, largest);
    store(into.total + first, multiply_add(load<F32>(later.total + first), new_factor,
                                           load<F32>(into.total + first) * old_factor));
    for (int64_t lane = 0; lane < smaller(kLanes, queries - first); ++lane) {
      float* sum = into.weighted + (first + lane) * width;
      const float* addend = later.weighted + (first + lane) * width;
      for (int64_t i = 0; i < width; i += kLanes) {
        store(sum + i, multiply_add(load<F32>(addend + i), splat(new_factor[lane]),
                                    load<F32>(sum + i) * old_factor[lane]));
      }
    }
  }
}

void score_index(const IndexScoring& scoring, float* scores) {
  if (scoring.cache_form == InputForm::kBf16) return score_index_of<Bf16Values>(scoring, scores);
  score_index_of<F32Values>(scoring, scores);
}

void best_matches(const IndexScoring& scoring, float* best) {
  if (scoring.cache_form == InputForm::kBf16) return best_matches_of<Bf16Values>(scoring, best);
  best_matches_of<F32Values>(scoring, best);
}

}  // namespace tacit::cpu::TACIT_ISA
