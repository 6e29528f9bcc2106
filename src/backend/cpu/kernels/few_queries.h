#pragma once

#include "backend/cpu/kernels/float_tile.h"

// Attention over a BF16 cache for too few queries to fill a vector, as in a decode step of
// grouped-query attention. Here the lanes hold keys for the scores, and columns for the values.
// Each sum takes the same terms in the same order as with many queries, and so has the same bits.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int64_t kFewQueries = kLanes / 2;
inline constexpr int kFewQueryTile = kLanes == 16 ? 4 : 2;

// Stands for minus infinity, which would give NaN where a query sees none of a segment.
inline constexpr float kLowestScore = -3e38F;

// The values in one tile of weigh_few().
inline constexpr int64_t kTileColumns = 4 * kLanes;

// The cache is the only stream of memory here, so rows are fetched this many before their use.
inline constexpr int64_t kRowsAhead = 64;

TACIT_INLINE int64_t padded_width(int64_t value_dim) {
  return (value_dim + kStripRows - 1) / kStripRows * kStripRows;
}

TACIT_INLINE bool suits_few_queries(const AttentionSegment& segment) {
  return segment.queries <= kFewQueries && segment.cache_form == InputForm::kBf16 &&
         segment.key_dim % (2 * kLanes) == 0 && segment.value_dim % kTileColumns == 0;
}

// A segment's rows in the order that they are read in. The keys are padded to whole vectors and the
// values to a pair, with rows that get no weight. Then come the keys that most likely follow.
struct RowsInOrder {
  TACIT_INLINE explicit RowsInOrder(const AttentionSegment& segment)
      : values(keys + (segment.count + kLanes - 1) / kLanes * kLanes) {
    const int64_t count = segment.count;
    const std::byte* last_key = segment.keys[count - 1];
    std::memcpy(static_cast<void*>(keys), static_cast<const void*>(segment.keys),
                count * sizeof *keys);
    for (int64_t i = count; i < values - keys; ++i) keys[i] = last_key;
    std::memcpy(static_cast<void*>(values), static_cast<const void*>(segment.values),
                count * sizeof *keys);
    const int64_t key_bytes = 2 * segment.key_dim;
    for (int64_t i = 1; i <= kRowsAhead; ++i) values[count + i] = last_key + i * key_bytes;
    values[count] = values[count - 1];
  }

  const std::byte* keys[2 * kSegmentKeys + kRowsAhead + 1];
  const std::byte** values;
};

// One query's scores, and then its weights: BF16 if kHasBf16Dot, and otherwise floats.
struct alignas(kCacheLine) KeyScores {
  float values[kSegmentKeys];
};

// Scores kLanes keys, each in its lane.
template <int kQueries>
[[gnu::noinline]] void score_few(const AttentionSegment& segment, const RowsInOrder& rows,
                                 int64_t first_key, KeyScores* scores) {
  using Query = std::conditional_t<kHasBf16Dot, Bf16Values, F32Values>;
  const std::byte* queries = segment.query_strips;
  const std::byte* const* own = rows.keys + first_key;
  F32 sums[kQueries] = {};
  for (int64_t offset = 0; offset < 2 * segment.key_dim; offset += kVectorBytes) {
    U32 pairs[kLanes];
    pin(own);
    TACIT_UNROLL
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      pairs[lane] = load<U32>(own[lane] + offset);
      __builtin_prefetch(own[lane + kRowsAhead] + offset);
    }
    transpose(pairs);
    TACIT_UNROLL
    for (const U32 keys : pairs) {
      TACIT_UNROLL
      for (int64_t query = 0; query < kQueries; ++query) {
#if defined(TACIT_BF16_DOT)
        sums[query] = bf16_dot_add(splat_word(queries + 4 * query), keys, sums[query]);
#else
        TACIT_UNROLL
        for (int64_t half = 0; half < 2; ++half) {
          sums[query] = multiply_add(Query::from_row(queries + 4 * query, half, kWordStride),
                                     bf16_half(keys, half), sums[query]);
        }
#endif
      }
      queries += Query::kPairWords * kWordStride;
    }
  }
  TACIT_UNROLL
  for (int64_t query = 0; query < kQueries; ++query) {
    store(scores[query].values + first_key, sums[query] * segment.scale);
  }
}

template <size_t... kLane>
TACIT_INLINE I32 lane_numbers(std::index_sequence<kLane...> /*lanes*/) {
  return I32{kLane...};
}

// Turns scores into weights, and gives the largest score and the weights' total.
inline void exponentiate_few(int64_t count, int32_t visible, KeyScores& scores, float& largest,
                             float& total) {
  const I32 lanes = lane_numbers(std::make_index_sequence<kLanes>());
  F32 most = splat(kLowestScore);
  for (int32_t key = 0; key < count; key += kLanes) {
    most = larger(lanes + key < visible ? load<F32>(scores.values + key) : most, most);
  }
  most = fold_lanes(most, [](F32 a, F32 b) { return larger(a, b); });

  float sum = 0;
  for (int32_t key = 0; key < count; key += kLanes) {
    F32 weights =
        lanes + key < visible ? exponential(load<F32>(scores.values + key) - most) : F32{};
    if constexpr (kHasBf16Dot) {
      weights = (F32)round_to_bf16(weights);
      store(scores.values + key / 2, low_halves((U32)weights >> 16));
    } else {
      store(scores.values + key, weights);
    }
    const F32 pairs = weights + swap_lanes<1>(weights, std::make_index_sequence<kLanes>());
    TACIT_UNROLL
    for (int64_t lane = 0; lane < kLanes; lane += 2) sum += pairs[lane];
  }
  largest = most[0];
  total = sum;
}

// sums[half] += two keys' weights times half `half` of each word of their values.
TACIT_INLINE void weigh_pair(const KeyScores& weights, int64_t key, U32 even, U32 odd,
                             F32 (&sums)[2]) {
#if defined(TACIT_BF16_DOT)
  const U32 pair = splat_word(weights.values + key / 2);
  sums[0] = bf16_dot_add((even & 0xffff) | odd << 16, pair, sums[0]);
  sums[1] = bf16_dot_add(even >> 16 | (odd & 0xffff0000), pair, sums[1]);
#else
  TACIT_UNROLL
  for (int64_t half = 0; half < 2; ++half) {
    sums[half] = multiply_add(bf16_half(even, half), splat(weights.values[key]), sums[half]);
    sums[half] = multiply_add(bf16_half(odd, half), splat(weights.values[key + 1]), sums[half]);
  }
#endif
}

// Writes kTileColumns columns of some queries' weighted sums. It prefetches `ahead_bytes` of each
// row.
template <int kQueries>
[[gnu::noinline]] void weigh_few(const AttentionSegment& segment, const RowsInOrder& rows,
                                 const KeyScores* weights, int64_t column, int64_t ahead_bytes,
                                 float* out) {
  F32 sums[kQueries][2][2] = {};  // by vector of words, and half
  for (int64_t key = 0; key < segment.count; key += 2) {
    for (int64_t done = 0; done < ahead_bytes; done += kCacheLine) {
      __builtin_prefetch(rows.values[key + kRowsAhead] + done);
      __builtin_prefetch(rows.values[key + kRowsAhead + 1] + done);
    }
    const std::byte* even = rows.values[key] + 2 * column;
    const std::byte* odd = rows.values[key + 1] + 2 * column;
    TACIT_UNROLL
    for (int64_t v = 0; v < 2; ++v) {
      TACIT_UNROLL
      for (int64_t query = 0; query < kQueries; ++query) {
        weigh_pair(weights[query], key, load<U32>(even + v * kVectorBytes),
                   load<U32>(odd + v * kVectorBytes), sums[query][v]);
      }
    }
  }
  constexpr auto kEveryLane = std::make_index_sequence<kLanes>();
  TACIT_UNROLL
  for (int64_t query = 0; query < kQueries; ++query) {
    TACIT_UNROLL
    for (int64_t v = 0; v < 2; ++v) {
      float* to = out + query * padded_width(segment.value_dim) + column + 2 * v * kLanes;
      store(to, interleave<0>(sums[query][v][0], sums[query][v][1], kEveryLane));
      store(to + kLanes, interleave<1>(sums[query][v][0], sums[query][v][1], kEveryLane));
    }
  }
}

inline void attend_with_few_queries(const AttentionSegment& segment, const AttentionPart& out) {
  const RowsInOrder rows(segment);
  KeyScores scores[kFewQueries];
  for (int64_t key = 0; key < segment.count; key += kLanes) {
    with_constant<kFewQueries>(segment.queries,
                               [&](auto size) { score_few<size>(segment, rows, key, scores); });
  }
  store(out.largest, F32{});
  store(out.total, F32{});
  for (int64_t query = 0; query < segment.queries; ++query) {
    exponentiate_few(segment.count, segment.visible[query], scores[query], out.largest[query],
                     out.total[query]);
  }
  int64_t ahead_bytes = segment.values != segment.keys ? 2 * segment.value_dim : 0;
  for (int64_t column = 0; column < segment.value_dim; column += kTileColumns) {
    for_each_tile<kFewQueryTile>(segment.queries, [&](int64_t first, auto size) {
      weigh_few<size>(segment, rows, scores + first, column, ahead_bytes,
                      out.weighted + first * padded_width(segment.value_dim));
      ahead_bytes = 0;
    });
  }
}

}  // namespace tacit::cpu::TACIT_ISA
