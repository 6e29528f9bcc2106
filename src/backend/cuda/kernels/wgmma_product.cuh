#pragma once

#include "backend/cuda/kernels/wide_product.cuh"

// The wide product on Hopper. Two warpgroups multiply, with their weights as wgmma's operand in
// registers, and a third copies the inputs.
namespace tacit::cuda {

inline constexpr int kWgmmaWarps = WideProduct::warps_for(WideProduct::kWarpgroupRows);

// A stage is still read just after the next is handed over, and the copies run two ahead.
inline constexpr int kWgmmaStages = 8;

template <class Tile, int kRowTiles>
__device__ __forceinline__ void copy_for_wgmma(const WideProduct& job, const BlockRows& block,
                                               int split) {
  const WideColumns<Tile, kRowTiles> columns(job, split);
  auto copier = columns.template copier<kWgmmaStages>(block);
  wait_for_earlier_kernels();
  copier.start(0);
  copier.start(1);
#pragma unroll 1
  for (int stage = 0; stage < columns.stages(); ++stage) {
    wait_for_copies<1>();
    copier.rearrange(stage);
    copier.start(stage + 2);
    hand_over_stage();
  }
  hand_over_stage();
}

// Products run while later weights are decoded. No branch may come while they do, nor may an
// operand be a mere copy of a value, or ptxas overwrites its registers. scripts/check-kernels looks
// for that.
template <class Tile, size_t kRowTiles>
__device__ __forceinline__ void start_chunk(std::array<float4, kRowTiles>& sums, const Tile& tile,
                                            int chunk, uint32_t pieces) {
  constexpr uint32_t kPairOfOnes = 0x3f803f80;
  const std::array<uint4, 2> halves{tile.decode(chunk, 0), tile.decode(chunk, 1)};
  std::array<uint4, 2> operands;
#pragma unroll
  for (int step = 0; step < 2; ++step) {
    operands[step] = four_pairs([&](int i) {
      const uint32_t pair = word_of(halves[i % 2], 2 * step + i / 2);
      return Tile::kForm == Form::kBf16 ? multiply_pairs(pair, kPairOfOnes) : pair;
    });
    pin(operands[step]);
  }
  begin_wgmma();
#pragma unroll
  for (int step = 0; step < 2; ++step) {
#pragma unroll
    for (size_t rows = 0; rows < kRowTiles; rows += 8) {
      start_wgmma(&sums[rows], operands[step], pieces + rows * kLanes + step * kLanes / 2);
    }
  }
  commit_wgmma();
  wait_for_wgmma<1>();
}

template <class Tile, int kRowTiles>
__device__ __forceinline__ PairSums<kRowTiles> multiply_by_wgmma(const WideProduct& job,
                                                                 const BlockRows& block,
                                                                 const StripPair& pair, int split) {
  using Columns = WideColumns<Tile, kRowTiles>;
  // By the last stage, most tiles have freed enough registers for the next.
  constexpr bool kTight = kRowTiles > 8 && sizeof(Tile) > 6 * sizeof(uint4);
  constexpr int kLoadChunk = Columns::kChunks - (kTight ? 1 : Columns::kStageChunks);
  const Columns columns(job, split);
  const PairTiles<Tile> from(pair, block.matrix(), columns.first_tile);
  std::array<Tile, 2> next;
  from.load(next, 0);
  wait_for_earlier_kernels();

  PairSums<kRowTiles> sums{};
  int stage = 0;
  for (int index = 0; index < columns.tiles; ++index) {
    std::array<Tile, 2> tiles = next;
    tiles[0].prepare();
    tiles[1].prepare();
    uint32_t pieces = 0;
#pragma unroll
    for (int chunk = 0; chunk < Columns::kChunks; ++chunk, pieces += kRowTiles * kLanes) {
      if (chunk == kLoadChunk) from.load(next, std::min(index + 1, columns.tiles - 1));
      if (chunk % Columns::kStageChunks == 0) {
        hand_over_stage();
        pieces = wgmma_address(stage_pieces<kWgmmaStages>(stage++));
      }
      start_chunk(sums[0], tiles[0], chunk, pieces);
      start_chunk(sums[1], tiles[1], chunk, pieces);
    }
    wait_for_wgmma<0>();
  }
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) pin(sums[i % 2][i / 2]);
  hand_over_stage();
  return sums;
}

// What a warp needs to store its results waits after them, as the sums need all the registers.
struct WgmmaMemory {
  struct Task {
    BlockRows::Found rows;
    WidePlace place;
  };

  std::array<std::array<float, WideProduct::kWarpgroupRows * kPairStride>, kWgmmaWarps> results;
  std::array<Task, kWgmmaWarps> tasks;
};

static_assert(kWgmmaStages * kStageBytes <= sizeof(WgmmaMemory::results), "they share the memory");

template <class Tile>
__global__ void __launch_bounds__((kWgmmaWarps + kCopyingWarps) * kLanes, 1)
    wgmma_product(const __grid_constant__ WideProduct job) {
  constexpr int kRows = WideProduct::kWarpgroupRows;
  if constexpr (kCompilesWgmma) {
    const WidePlace place(job, kWgmmaWarps);
    const BlockRows block(job.product, kRows);
    allow_next_kernel();
    if (block.count() == 0) return;
    if (warp_index() >= kWgmmaWarps) {
      lower_registers<40>();
      with_row_tiles<kRows>(block, [&](auto row_tiles) {
        copy_for_wgmma<Tile, decltype(row_tiles)::value>(job, block, place.split);
      });
    } else {
      raise_registers<232>();
      WgmmaMemory& memory = *shared_as<WgmmaMemory>();
      if (lane_index() == 0) memory.tasks[warp_index()] = {block.found(), place};
      with_row_tiles<kRows>(block, [&](auto row_tiles) {
        constexpr int kRowTiles = decltype(row_tiles)::value;
        const auto sums =
            multiply_by_wgmma<Tile, kRowTiles>(job, block, {job, place.pair}, place.split);
        transpose_sums<kRowTiles>(sums, memory.results[warp_index()].data());
      });
      const WgmmaMemory::Task task = memory.tasks[warp_index()];
      StripPair(job, task.place.pair)
          .finish({job.product, task.rows}, task.place.split, memory.results[warp_index()].data());
    }
  }
}

// Either kernel, for weights in tiles.
template <class Tile>
void launch_wide_tiles(Stream& stream, const WideProduct& job) {
  constexpr int kRows = WideProduct::kWarpgroupRows;
  if (job.block_rows != kRows) return launch_wide<Tile>(stream, job);
  const int64_t across = divide_up(job.pairs(), kWgmmaWarps);
  stream.launch(wgmma_product<Tile>,
                {product_blocks(job.product, across * job.splits, kRows),
                 (kWgmmaWarps + kCopyingWarps) * kLanes, sizeof(WgmmaMemory)},
                job);
}

}  // namespace tacit::cuda
