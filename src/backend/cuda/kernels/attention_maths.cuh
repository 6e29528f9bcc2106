#pragma once

#include <array>

#include "backend/cuda/kernels/attention_tiles.cuh"

// Attention's two products, on tensor cores or in float32. Both are transposed, with the queries as
// their columns, so that eight heads fill a tile. Results are laid out as multiply_tiles() has
// them.
//
// For the scores, warp w takes half w % 2 of the keys and quarter w / 2 of their values. For the
// weighted sums, it takes every key and an eighth of the values.
namespace tacit::cuda {

inline constexpr int kScoreParts = kAttentionWarps / 2;

// Of the softmax's weights: [columns][keys], padded to an odd 16 bytes.
template <class Value>
inline constexpr int kWeightStride = kAttentionTileKeys + 16 / sizeof(Value);

template <class HeadShape, int kColumnTiles>
using WeightedSums =
    std::array<std::array<float4, kColumnTiles>, HeadShape::kValueDim / kAttentionWarps / 16>;

template <class HeadShape, int kColumnTiles>
class TensorMaths {
 public:
  using Value = uint16_t;

  // query_of(column) is a query's values, or null.
  template <class QueryOf>
  __device__ __forceinline__ TensorMaths(int dim, const QueryOf& query_of) {
#pragma unroll
    for (int tile = 0; tile < kColumnTiles; ++tile) {
      const auto* pairs = reinterpret_cast<const uint32_t*>(query_of(8 * tile + quad_index()));
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int first = first_key_value() + 16 * step;
        const int pair = first / 2 + place_in_quad();
        queries_[step][tile] =
            pairs != nullptr && first < dim ? uint2{pairs[pair], pairs[pair + 4]} : uint2{};
      }
    }
  }

  __device__ __forceinline__ std::array<float4, kColumnTiles> score(const Value* rows,
                                                                    int stride) const {
    const int key = warp_index() % 2 * 16 + lane_index() % 16;
    const Value* own = rows + key * stride + first_key_value() + lane_index() / 16 * 8;
    std::array<float4, kColumnTiles> scores{};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4 keys = load_matrices(own + 16 * step);
#pragma unroll
      for (int tile = 0; tile < kColumnTiles; ++tile) {
        multiply_tiles(scores[tile], keys, queries_[step][tile]);
      }
    }
    return scores;
  }

  static __device__ __forceinline__ void store_weights(Value* to, float4 weights) {
    *reinterpret_cast<uint2*>(to) = {make_pair(weights.x, weights.y),
                                     make_pair(weights.z, weights.w)};
  }

  // `values` points to the warp's first value in the first row.
  static __device__ __forceinline__ void accumulate(const Value* values, int stride,
                                                    const Value* weights,
                                                    WeightedSums<HeadShape, kColumnTiles>& sums) {
    const int lane = lane_index();
    std::array<uint4, kColumnTiles> columns;
#pragma unroll
    for (int tile = 0; tile < kColumnTiles; ++tile) {
      columns[tile] =
          load_matrices(weights + (8 * tile + lane % 8) * kWeightStride<Value> + lane / 8 * 8);
    }
    const Value* own = values + (lane / 16 * 8 + lane % 8) * stride + lane / 8 % 2 * 8;
#pragma unroll
    for (int part = 0; part < static_cast<int>(sums.size()); ++part) {
      const uint4 early = load_transposed_matrices(own + 16 * part);
      const uint4 late = load_transposed_matrices(own + 16 * stride + 16 * part);
#pragma unroll
      for (int tile = 0; tile < kColumnTiles; ++tile) {
        multiply_tiles(sums[part][tile], early, {columns[tile].x, columns[tile].y});
        multiply_tiles(sums[part][tile], late, {columns[tile].z, columns[tile].w});
      }
    }
  }

 private:
  static constexpr int kSteps = HeadShape::kKeyDim / kScoreParts / 16;

  static __device__ __forceinline__ int first_key_value() { return warp_index() / 2 * kSteps * 16; }

  std::array<std::array<uint2, kColumnTiles>, kSteps> queries_;
};

// For one tile of columns.
template <class HeadShape>
class FloatMaths {
 public:
  using Value = float;

  template <class QueryOf>
  __device__ __forceinline__ FloatMaths(int dim, const QueryOf& query_of)
      : dim_(dim), queries_{query_of(2 * place_in_quad()), query_of(2 * place_in_quad() + 1)} {}

  __device__ __forceinline__ std::array<float4, 1> score(const float* rows, int stride) const {
    constexpr int kShare = HeadShape::kKeyDim / kScoreParts;
    const float* key = rows + (warp_index() % 2 * 16 + quad_index()) * stride;
    const int first = warp_index() / 2 * kShare;
    float4 scores{};
    for (int i = first; i < std::min(first + kShare, dim_); ++i) {
      add_products(scores, {key[i], key[8 * stride + i]},
                   {queries_[0] != nullptr ? queries_[0][i] : 0,
                    queries_[1] != nullptr ? queries_[1][i] : 0});
    }
    return {scores};
  }

  static __device__ __forceinline__ void store_weights(float* to, float4 weights) {
    *reinterpret_cast<float4*>(to) = weights;
  }

  // A tile is summed by itself first, which keeps the error of a long context small.
  static __device__ __forceinline__ void accumulate(const float* values, int stride,
                                                    const float* weights,
                                                    WeightedSums<HeadShape, 1>& sums) {
    const float* column = weights + 2 * place_in_quad() * kWeightStride<float>;
#pragma unroll
    for (int part = 0; part < static_cast<int>(sums.size()); ++part) {
      float4 added{};
      for (int key = 0; key < kAttentionTileKeys; ++key) {
        const float* value = values + key * stride + 16 * part + quad_index();
        add_products(added, {value[0], value[8]},
                     {column[key], column[kWeightStride<float> + key]});
      }
      float4& sum = sums[part][0];
      sum = {sum.x + added.x, sum.y + added.y, sum.z + added.z, sum.w + added.w};
    }
  }

 private:
  static __device__ __forceinline__ void add_products(float4& sums, float2 rows, float2 columns) {
    sums = {fmaf(rows.x, columns.x, sums.x), fmaf(rows.x, columns.y, sums.y),
            fmaf(rows.y, columns.x, sums.z), fmaf(rows.y, columns.y, sums.w)};
  }

  int dim_;
  std::array<const float*, 2> queries_;
};

}  // namespace tacit::cuda
