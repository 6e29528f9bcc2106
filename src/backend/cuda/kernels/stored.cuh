#pragma once

#include <array>

#include "backend/cuda/kernels/common.cuh"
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

// Reads stored rows as if they were tiles. See forms.cuh.
struct StoredTile {
  static constexpr Form kForm = Form::kStored;

  __device__ __forceinline__ void load(const Weights& from, int in_matrix, int strip, int tile) {
    weights = &from;
    matrix = in_matrix;
    row = strip * kStripRows + quad_index();
    run = tile * tile_shape(kForm).chunks * 4 + place_in_quad();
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
