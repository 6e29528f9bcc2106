#pragma once

#include <array>

#include "backend/cuda/kernels/forms.cuh"
#include "backend/cuda/kernels/fours.cuh"
#include "backend/cuda/kernels/weights.h"
#include "checkpoint/blocks.h"

namespace tacit::cuda {

using Run = std::array<float, kRunValues>;

// Decodes a run of a stored row exactly, with the host's own statement of each type. Values past
// the row's end are zero. It is a real call, so that a kernel holds the code for all types once.
inline __device__ __noinline__ Run decode_run(WeightType type, const Codebooks* books,
                                              const std::byte* row, int inputs, unsigned run) {
  Run values{};
  const unsigned first = run * kRunValues;
  visit_block(type, [&]<class Block>(std::type_identity<Block>) {
    const auto* stored = reinterpret_cast<const Block*>(row);
    if (static_cast<int>(first) >= inputs) return;
#pragma unroll
    for (unsigned i = 0; i < kRunValues; ++i) {
      if constexpr (Block::kValues > 1) {
        constexpr unsigned kRuns = Block::kValues / kRunValues;
        values[i] = stored[run / kRuns].value(run % kRuns * kRunValues + i, *books);
      } else if (static_cast<int>(first + i) < inputs) {
        values[i] = stored[first + i].value(0, *books);
      }
    }
  });
  return values;
}

__device__ __forceinline__ const std::byte* stored_row(const Weights& weights, int matrix,
                                                       int row) {
  return weights.data + matrix * weights.matrix_bytes + int64_t{row} * weights.row_bytes;
}

__device__ __forceinline__ Run decode_run(const Weights& weights, int matrix, int row, int run) {
  if (row >= weights.outputs) return {};
  return decode_run(weights.type, weights.books, stored_row(weights, matrix, row), weights.inputs,
                    run);
}

__device__ __forceinline__ Run as_run(float4 low, float4 high) {
  return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
}

// `row` is floats, or Staged.
template <class Row>
__device__ __forceinline__ Run load_run(const Row& row, int width, int run) {
  return as_run(load_four(row, width, 2 * run), load_four(row, width, 2 * run + 1));
}

__device__ __forceinline__ Run load_exact(const Weights& weights, int matrix, int row, int run) {
  if (!weights.is_plain()) return decode_run(weights, matrix, row, run);
  return load_run(Staged{.data = const_cast<std::byte*>(stored_row(weights, matrix, row)),
                         .is_float = weights.type == WeightType::kF32},
                  weights.inputs, run);
}

// Reads stored rows as if they were tiles. See forms.cuh.
struct StoredTile;

template <>
struct TilesFrom<StoredTile> {
  const Weights& weights;
  int matrix;
  int strip;
  int first;
};

struct StoredTile {
  static constexpr Form kForm = Form::kStored;

  __device__ __forceinline__ void load(const TilesFrom<StoredTile>& tiles, int index) {
    weights = &tiles.weights;
    matrix = tiles.matrix;
    row = tiles.strip * kStripRows + quad_index();
    run = (tiles.first + index) * tile_shape(kForm).chunks * 4 + place_in_quad();
  }

  __device__ __forceinline__ void prepare() {}

  __device__ __forceinline__ uint4 decode(int chunk, int half) const {
    const Run values = decode_run(*weights, matrix, row + 8 * half, run + 4 * chunk);
    return {make_pair(values[0], values[1]), make_pair(values[2], values[3]),
            make_pair(values[4], values[5]), make_pair(values[6], values[7])};
  }

  const Weights* weights;
  int matrix;
  int row;
  int run;
};

}  // namespace tacit::cuda
