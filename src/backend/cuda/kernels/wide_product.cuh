#pragma once

#include <array>

#include "backend/cuda/kernels/forms.cuh"
#include "backend/cuda/kernels/product.cuh"

// Products of many rows. A warp owns two strips, or one of the gate and one of the up matrix. It
// decodes each weight once, in registers, for 64 rows that the block keeps in shared memory.
namespace tacit::cuda {

inline constexpr int kWideThreads = kWideStrips / 2 * kLanes;

// Two stages of the block's inputs, each a few chunks wide: one is read while the other fills.
template <int kChunks>
class InputStages {
 public:
  // The odd 64 bytes put the two rows that a quarter of a warp reads on different banks.
  static constexpr int kRowRuns = 4 * kChunks + 4;
  static constexpr int kBytes = 2 * kWideRows * kRowRuns * 16;

  __device__ __forceinline__ InputStages(const BlockRows& block, const Product& product)
      : any_(static_cast<const uint4*>(product.in.data)),
        inputs_(product.targets[0].weights.inputs) {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      rows_[i] = reinterpret_cast<const uint4*>(block.input<uint16_t>(copied_row(i)));
    }
    fill(0);
  }

  // Waits for a stage and starts on the next. Returns this lane's first run in it.
  __device__ __forceinline__ const uint4* advance(int stage) const {
    wait_for_copies<0>();
    __syncthreads();
    fill(stage + 1);
    return row_of(stage, quad_index()) + place_in_quad();
  }

 private:
  static constexpr int kCopiers = 8;  // threads that copy one row
  static constexpr int kRowsEach = kWideRows * kCopiers / kWideThreads;

  static __device__ __forceinline__ int copied_row(int i) {
    return thread_index() / kCopiers + i * (kWideThreads / kCopiers);
  }

  static __device__ __forceinline__ uint4* row_of(int stage, int row) {
    return shared_as<uint4>() + (stage % 2 * kWideRows + row) * kRowRuns;
  }

  __device__ __forceinline__ void fill(int stage) const {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
#pragma unroll
      for (int pass = 0; pass < 4 * kChunks / kCopiers; ++pass) {
        const int place = pass * kCopiers + thread_index() % kCopiers;
        const int run = stage * 4 * kChunks + place;
        const bool present = rows_[i] != nullptr && run * kRunValues < inputs_;
        start_copy(row_of(stage, copied_row(i)) + place, present ? rows_[i] + run : any_, present);
      }
    }
    commit_copies();
  }

  std::array<const uint4*, kRowsEach> rows_;
  const uint4* any_;
  int inputs_;
};

template <class Tile>
inline constexpr int kStageChunks = std::min(tile_shape(Tile::kForm).chunks, 4);

using WideSums = std::array<std::array<float4, kWideRows / 8>, 2>;

template <class Tile, int kRowTiles>
__device__ __forceinline__ void multiply_strips(const Product& product, const BlockRows& block,
                                                std::array<int, 2> strips, WideSums& sums) {
  constexpr int kChunks = tile_shape(Tile::kForm).chunks;
  using Stages = InputStages<kStageChunks<Tile>>;
  const int tile_count = product.targets[0].weights.tiles();
  std::array<Tile, 2> next;
  const auto load = [&](int index) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Weights& weights = product.targets[product.gated ? side : 0].weights;
      next[side].load(weights, block.matrix(), std::min(strips[side], weights.strips() - 1), index);
    }
  };
  load(0);
  wait_for_earlier_kernels();

  const Stages stages(block, product);
  for (int index = 0; index < tile_count; ++index) {
    std::array<Tile, 2> tiles = next;
    tiles[0].prepare();
    tiles[1].prepare();
    const uint4* runs = nullptr;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (chunk % kStageChunks<Tile> == 0) {
        runs = stages.advance((index * kChunks + chunk) / kStageChunks<Tile>);
      }
      // By now half of the tiles' registers are free for the next.
      if (chunk == kChunks / 8 * 4 && index + 1 < tile_count) load(index + 1);
      const std::array<uint4, 4> halves{tiles[0].decode(chunk, 0), tiles[0].decode(chunk, 1),
                                        tiles[1].decode(chunk, 0), tiles[1].decode(chunk, 1)};
#pragma unroll
      for (int rows = 0; rows < kRowTiles; ++rows) {
        const uint4 in = runs[8 * rows * Stages::kRowRuns + chunk % kStageChunks<Tile> * 4];
        multiply_chunk(sums[0][rows], halves[0], halves[1], in);
        multiply_chunk(sums[1][rows], halves[2], halves[3], in);
      }
    }
  }
  wait_for_copies<0>();
}

template <class Tile>
__global__ void __launch_bounds__(kWideThreads, 2)
    wide_product(const __grid_constant__ Product product) {
  const BlockRows block(product, kWideRows);
  if (block.count() == 0) return;
  const int pair = static_cast<int>(blockIdx.x) * (kWideStrips / 2) + warp_index();
  const std::array strips{product.gated ? pair : 2 * pair, product.gated ? pair : 2 * pair + 1};

  // An expert's last group is often small.
  WideSums sums{};
  if (block.count() <= kWideRows / 2) {
    multiply_strips<Tile, kWideRows / 16>(product, block, strips, sums);
  } else {
    multiply_strips<Tile, kWideRows / 8>(product, block, strips, sums);
  }

  const Target& target = product.targets[0];
  const float first_factor = block.factor(target);
  const float second_factor = block.factor(product.targets[product.gated ? 1 : 0]);
#pragma unroll
  for (int rows = 0; rows < kWideRows / 8; ++rows) {
    const float4 first = scale_tile(sums[0][rows], first_factor);
    const float4 second = scale_tile(sums[1][rows], second_factor);
    block.store_tile(target, 8 * rows, strips[0], product.gated ? gate_tile(first, second) : first);
    if (!product.gated) block.store_tile(target, 8 * rows, strips[1], second);
  }
}

template <class Tile>
void launch_wide(Stream& stream, const Product& product) {
  const int strips = product.targets[0].weights.strips() * (product.gated ? 2 : 1);
  stream.launch(wide_product<Tile>,
                {product_blocks(product, (strips + kWideStrips - 1) / kWideStrips, kWideRows),
                 kWideThreads, InputStages<kStageChunks<Tile>>::kBytes},
                product);
}

void multiply_wide_stored(Stream& stream, const Product& product);

}  // namespace tacit::cuda
