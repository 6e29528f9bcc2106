#pragma once

#include <array>

#include "backend/cuda/kernels/forms.cuh"
#include "backend/cuda/kernels/input_stages.cuh"
#include "backend/cuda/kernels/strip_pair.cuh"
#include "base/arithmetic.h"

// Products of many rows. A warp decodes each weight of its two strips once, in registers, for all
// the rows that the block keeps in shared memory. Along x come the pairs of strips, and then the
// splits.
namespace tacit::cuda {

// A block's share of the inputs' width.
template <class Tile, int kRowTiles>
struct WideColumns {
  static constexpr int kChunks = tile_shape(Tile::kForm).chunks;
  static constexpr int kStageChunks = std::min(kChunks, kStagePieces / kRowTiles);

  __device__ __forceinline__ WideColumns(const WideProduct& job, int split)
      : first_tile(split * job.product.targets[0].weights.tiles / job.splits),
        tiles((split + 1) * job.product.targets[0].weights.tiles / job.splits - first_tile) {}

  __device__ __forceinline__ int stages() const { return tiles * (kChunks / kStageChunks); }

  template <int kStages>
  __device__ __forceinline__ auto copier(const BlockRows& block) const {
    return StageCopier<kStages, kStageChunks, kRowTiles>(block, first_tile * kChunks, stages());
  }

  int first_tile;
  int tiles;
};

// The tiles of a warp's two strips. A pair that lacks a strip reads the last one again.
template <class Tile>
class PairTiles {
 public:
  __device__ __forceinline__ PairTiles(const StripPair& pair, int matrix, int first)
      : sides_{side(pair, 0, matrix, first), side(pair, 1, matrix, first)} {}

  __device__ __forceinline__ void load(std::array<Tile, 2>& tiles, int index) const {
    tiles[0].load(sides_[0], index);
    tiles[1].load(sides_[1], index);
  }

 private:
  static __device__ __forceinline__ TilesFrom<Tile> side(const StripPair& pair, int which,
                                                         int matrix, int first) {
    const Weights& weights = pair.weights(which);
    return {weights, matrix, std::min(pair.strip(which), weights.strips() - 1), first};
  }

  std::array<TilesFrom<Tile>, 2> sides_;
};

struct WidePlace {
  __device__ __forceinline__ WidePlace(const WideProduct& job, int warps) {
    const int across = static_cast<int>(gridDim.x) / job.splits;
    split = static_cast<int>(blockIdx.x) / across;
    pair = (static_cast<int>(blockIdx.x) - split * across) * warps + warp_index();
  }

  int split;
  int pair;
};

// An expert's last group is often small, so there is a second version for half the rows.
template <int kRows, class Body>
__device__ __forceinline__ void with_row_tiles(const BlockRows& block, const Body& body) {
  if (block.count() <= kRows / 2) return body(std::integral_constant<int, kRows / 16>{});
  body(std::integral_constant<int, kRows / 8>{});
}

inline constexpr int kWarpStages = 3;

template <class Tile, int kRowTiles>
__device__ __forceinline__ PairSums<kRowTiles> multiply_by_warps(const WideProduct& job,
                                                                 const BlockRows& block,
                                                                 const StripPair& pair, int split) {
  using Columns = WideColumns<Tile, kRowTiles>;
  const Columns columns(job, split);
  const PairTiles<Tile> from(pair, block.matrix(), columns.first_tile);
  std::array<Tile, 2> next;
  from.load(next, 0);
  auto copier = columns.template copier<kWarpStages>(block);
  wait_for_earlier_kernels();
  copier.start(0);
  copier.start(1);

  PairSums<kRowTiles> sums{};
  int stage = 0;
  for (int index = 0; index < columns.tiles; ++index) {
    std::array<Tile, 2> tiles = next;
    tiles[0].prepare();
    tiles[1].prepare();
    const uint4* runs = nullptr;
#pragma unroll
    for (int chunk = 0; chunk < Columns::kChunks; ++chunk) {
      if (chunk % Columns::kStageChunks == 0) {
        wait_for_copies<1>();
        hand_over_stage();
        copier.start(stage + 2);
        runs = stage_pieces<kWarpStages>(stage++) + lane_index();
      }
      // By the last stage, enough of the tiles' registers are free for the next.
      if (chunk == Columns::kChunks - Columns::kStageChunks && index + 1 < columns.tiles) {
        from.load(next, index + 1);
      }
      const std::array<uint4, 4> halves{tiles[0].decode(chunk, 0), tiles[0].decode(chunk, 1),
                                        tiles[1].decode(chunk, 0), tiles[1].decode(chunk, 1)};
#pragma unroll
      for (int rows = 0; rows < kRowTiles; ++rows, runs += kLanes) {
        const uint4 in = *runs;
        multiply_chunk(sums[0][rows], halves[0], halves[1], in);
        multiply_chunk(sums[1][rows], halves[2], halves[3], in);
      }
    }
  }
  hand_over_stage();
  return sums;
}

template <class Tile>
__global__ void __launch_bounds__(WideProduct::kWarps* kLanes, 2)
    wide_product(const __grid_constant__ WideProduct job) {
  const WidePlace place(job, WideProduct::kWarps);
  const StripPair pair(job, place.pair);
  const BlockRows block(job.product, WideProduct::kRows);
  allow_next_kernel();
  if (block.count() == 0) return;
  float* results = shared_as<float>() + warp_index() * WideProduct::kRows * kPairStride;
  with_row_tiles<WideProduct::kRows>(block, [&](auto row_tiles) {
    constexpr int kRowTiles = decltype(row_tiles)::value;
    transpose_sums<kRowTiles>(multiply_by_warps<Tile, kRowTiles>(job, block, pair, place.split),
                              results);
  });
  pair.finish(block, place.split, results);
}

template <class Tile>
void launch_wide(Stream& stream, const WideProduct& job) {
  static_assert(WideProduct::kWarps * WideProduct::kRows * kPairStride * 4 <=
                kWarpStages * kStageBytes);
  const int64_t across = divide_up(job.pairs(), WideProduct::kWarps);
  stream.launch(wide_product<Tile>,
                {product_blocks(job.product, across * job.splits, WideProduct::kRows),
                 WideProduct::kWarps * kLanes, kWarpStages * kStageBytes},
                job);
}

void multiply_wide_low_bit(Stream& stream, const WideProduct& job);
void multiply_wide_stored(Stream& stream, const WideProduct& job);

}  // namespace tacit::cuda
