#pragma once

#include <array>

#include "backend/cuda/kernels/forms.cuh"
#include "backend/cuda/kernels/product.cuh"

// Products of a few rows. A warp takes a share of a strip's tiles, reads them straight into
// registers with the next tile already on its way, and reads the inputs through the L1 cache.
namespace tacit::cuda {

struct NarrowProduct {
  Product product;
  int32_t splits = 1;

  constexpr int warps_per_strip() const { return product.gated ? 2 * splits : splits; }
  constexpr int target_count() const { return product.gated ? 1 : product.target_count; }
};

// A warp's tiles: [first, end) of one strip.
struct TileRange {
  int strip;
  int first;
  int end;
};

template <int kRowTiles>
using InputRuns = std::array<const uint4*, kRowTiles>;

template <class Tile, int kRowTiles>
__device__ __forceinline__ void multiply_tile(Tile& tile, int index, int inputs,
                                              const InputRuns<kRowTiles>& runs,
                                              std::array<float4, kRowTiles>& sums) {
  constexpr int kChunks = tile_shape(Tile::kForm).chunks;
  const int first_run = index * kChunks * 4 + place_in_quad();
  tile.prepare();
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    const int run = first_run + 4 * chunk;
    const uint4 upper = tile.decode(chunk, 0);
    const uint4 lower = tile.decode(chunk, 1);
#pragma unroll
    for (int rows = 0; rows < kRowTiles; ++rows) {
      const bool present = runs[rows] != nullptr && run * kRunValues < inputs;
      multiply_chunk(sums[rows], upper, lower, present ? runs[rows][run] : uint4{});
    }
  }
}

// While the kernels before this one finish, the memory is idle, so it may as well fill the L2
// cache.
template <class Tile>
__device__ __forceinline__ void prefetch_tiles(const Weights& weights, int matrix,
                                               TileRange range) {
  constexpr int kLineBytes = 128;
  constexpr int kMostTiles = 4;
  const std::byte* first = tile_at<Tile::kForm>(weights, matrix, range.strip, range.first);
  const int bytes = std::min(range.end - range.first, +kMostTiles) * tile_shape(Tile::kForm).bytes;
  for (int offset = lane_index() * kLineBytes; offset < bytes; offset += kLanes * kLineBytes) {
    prefetch(first + offset);
  }
}

template <class Tile, int kRowTiles>
__device__ __forceinline__ void multiply_range(const Weights& weights, const BlockRows& block,
                                               TileRange range,
                                               std::array<float4, kRowTiles>& sums) {
  const auto [strip, first, end] = range;
  Tile even{};
  Tile odd{};
  even.load(weights, block.matrix(), strip, first);
  if (first + 1 < end) odd.load(weights, block.matrix(), strip, first + 1);
  prefetch_tiles<Tile>(weights, block.matrix(), {strip, first + 2, end});
  wait_for_earlier_kernels();

  InputRuns<kRowTiles> runs;
#pragma unroll
  for (int rows = 0; rows < kRowTiles; ++rows) {
    runs[rows] = reinterpret_cast<const uint4*>(block.input<uint16_t>(8 * rows + quad_index()));
  }
  for (int index = first; index < end; index += 2) {
    multiply_tile<Tile, kRowTiles>(even, index, weights.inputs, runs, sums);
    if (index + 2 < end) even.load(weights, block.matrix(), strip, index + 2);
    if (index + 1 == end) break;
    multiply_tile<Tile, kRowTiles>(odd, index + 1, weights.inputs, runs, sums);
    if (index + 3 < end) odd.load(weights, block.matrix(), strip, index + 3);
  }
}

// Adds up the tiles of `count` adjacent warps, in order.
template <int kRowTiles>
__device__ __forceinline__ float4 sum_warps(int first, int count, int rows) {
  float4 total{};
  for (int warp = first; warp < first + count; ++warp) {
    const float4 part = shared_as<float4>()[(warp * kRowTiles + rows) * kLanes + lane_index()];
    total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  }
  return total;
}

// `Stored` is the tile that reads kStored weights, or void in a kernel that is given none.
template <int kRowTiles, class Stored>
__global__ void __launch_bounds__(kNarrowWarps* kLanes, 2)
    narrow_product(const __grid_constant__ NarrowProduct arguments) {
  const Product& product = arguments.product;
  const int splits = arguments.splits;
  const BlockRows block(product, 8 * kRowTiles);
  if (block.count() == 0) return;

  // Strips are numbered through all the targets.
  const int member = warp_index() % arguments.warps_per_strip();
  int strip =
      (static_cast<int>(blockIdx.x) * kNarrowWarps + warp_index()) / arguments.warps_per_strip();
  int target = 0;
  while (target + 1 < arguments.target_count() &&
         strip >= product.targets[target].weights.strips()) {
    strip -= product.targets[target++].weights.strips();
  }

  const Weights& weights = product.targets[target + member / splits].weights;
  const int split = member % splits;
  const TileRange range{strip, split * weights.tiles() / splits,
                        (split + 1) * weights.tiles() / splits};
  std::array<float4, kRowTiles> sums{};
  if (strip < weights.strips() && range.first < range.end) {
    const auto multiply = [&]<class Tile>(std::type_identity<Tile>) {
      multiply_range<Tile, kRowTiles>(weights, block, range, sums);
    };
    visit_tile(weights.form, multiply);
    if constexpr (!std::is_void_v<Stored>) {
      if (weights.form == Form::kStored) multiply(std::type_identity<Stored>{});
    }
  }
  wait_for_earlier_kernels();

#pragma unroll
  for (int rows = 0; rows < kRowTiles; ++rows) {
    shared_as<float4>()[(warp_index() * kRowTiles + rows) * kLanes + lane_index()] = sums[rows];
  }
  __syncthreads();
  const int leader = warp_index() - member;
  for (int rows = member; rows < kRowTiles; rows += arguments.warps_per_strip()) {
    const Target& own = product.targets[target];
    float4 values = scale_tile(sum_warps<kRowTiles>(leader, splits, rows), block.factor(own));
    if (product.gated) {
      values = gate_tile(values, scale_tile(sum_warps<kRowTiles>(leader + splits, splits, rows),
                                            block.factor(product.targets[1])));
    }
    block.store_tile(own, 8 * rows, strip, values);
  }
}

template <int kRowTiles, class Stored>
void launch_narrow(Stream& stream, const Product& product, int splits) {
  const NarrowProduct arguments{product, splits};
  int64_t warps = 0;
  for (int target = 0; target < arguments.target_count(); ++target) {
    warps += int64_t{product.targets[target].weights.strips()} * arguments.warps_per_strip();
  }
  stream.launch(narrow_product<kRowTiles, Stored>,
                {product_blocks(product, (warps + kNarrowWarps - 1) / kNarrowWarps, 8 * kRowTiles),
                 kNarrowWarps * kLanes, kNarrowWarps * kRowTiles * kPlaneBytes},
                arguments);
}

}  // namespace tacit::cuda
