#pragma once

#include <array>

#include "backend/cuda/kernels/exact_product.cuh"
#include "backend/cuda/kernels/forms.cuh"
#include "backend/cuda/kernels/product.cuh"
#include "base/arithmetic.h"

// Products of a few rows. A warp takes a share of a strip's tiles, reads them straight into
// registers, and reads the inputs through the L1 cache.
namespace tacit::cuda {

// A warp's tiles: [first, end) of one strip, or all those of several.
struct TileRange {
  int strip = 0;
  int first = 0;
  int end = 0;
  int strips = 1;
};

// The warps leave their sums in shared memory, as [warps][strips each][rows][kSumStride].
inline constexpr int kSumStride = kStripRows + 4;

template <int kRowTiles>
inline constexpr int kStripSums = 8 * kRowTiles * kSumStride;

template <int kRowTiles>
using RowSums = std::array<float4, kRowTiles>;

template <int kRowTiles>
using InputRuns = std::array<const uint4*, kRowTiles>;

template <int kRowTiles>
__device__ __forceinline__ void hand_over(const RowSums<kRowTiles>& sums, float* to) {
#pragma unroll
  for (int rows = 0; rows < kRowTiles; ++rows) {
    store_transposed(sums[rows], to + rows * 8 * kSumStride, kSumStride);
  }
}

// What a warp may have on its way, as far as ptxas fits it in registers on each architecture.
struct LoadsInFlight {
  int narrow_tiles;         // of 128 columns or fewer
  int chunks_beside_those;  // of the inputs
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
inline constexpr LoadsInFlight kInFlight{1, 4};
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
inline constexpr LoadsInFlight kInFlight{2, 4};
#else
inline constexpr LoadsInFlight kInFlight{2, 2};
#endif

// Inputs come from the L2 cache the first time, so a warp asks for them as many chunks ahead as its
// registers allow. A kernel with `Extra` forms has fewer to spare.
template <class Tile, class Extra, class Block>
constexpr int inputs_ahead() {
  constexpr int kChunks = tile_shape(Tile::kForm).chunks;
  if constexpr (requires { Block::kInputsAhead; }) return Block::kInputsAhead;
  if constexpr (Tile::kForm == Form::kLowBit) return Extra::kInputsAhead;
  if (sizeof(Tile) > 5 * sizeof(uint4) || !std::is_void_v<Extra>) return 2;
  return kChunks > 4 ? 4 : std::min(kChunks, +kInFlight.chunks_beside_those);
}

template <class Tile, int kRowTiles>
inline constexpr int kHeldTiles =
    kRowTiles == 1 && tile_shape(Tile::kForm).chunks <= 4 ? kInFlight.narrow_tiles : 1;

// `block` has the matrix() and the input() of a BlockRows.
template <class Tile, int kRowTiles, int kAhead, class Block>
__device__ __forceinline__ void multiply_range(const Weights& weights, const Block& block,
                                               const TileRange& range, float* results) {
  constexpr int kHeld = kHeldTiles<Tile, kRowTiles>;
  constexpr int kChunks = tile_shape(Tile::kForm).chunks;
  const int each = range.end - range.first;
  const int count = each * range.strips;
  const TilesFrom<Tile> from{weights, block.matrix(), range.strip, range.first};
  std::array<Tile, kHeld> tiles{};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (i == 0 || i < count) tiles[i].load(from, i);
  }
  InputRuns<kRowTiles> runs;
#pragma unroll
  for (int rows = 0; rows < kRowTiles; ++rows) {
    runs[rows] =
        reinterpret_cast<const uint4*>(block.template input<uint16_t>(8 * rows + quad_index())) +
        range.first * 4 * kChunks + place_in_quad();
  }
  wait_for_earlier_kernels();
  allow_next_kernel();

  std::array<std::array<uint4, kRowTiles>, std::max(kAhead, 1)> inputs;
#pragma unroll
  for (int i = 0; i < kAhead * kRowTiles; ++i) {
    inputs[i / kRowTiles][i % kRowTiles] = runs[i % kRowTiles][4 * (i / kRowTiles)];
  }
  RowSums<kRowTiles> sums{};
  int in_strip = 0;
#pragma unroll 1
  for (int index = 0; index < count; index += kHeld) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (index + i == count) break;
      const int first_run = in_strip * 4 * kChunks;
      in_strip = in_strip + 1 < each ? in_strip + 1 : 0;
      tiles[i].prepare();
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const uint4 upper = tiles[i].decode(chunk, 0);
        const uint4 lower = tiles[i].decode(chunk, 1);
#pragma unroll
        for (int rows = 0; rows < kRowTiles; ++rows) {
          uint4& in = inputs[chunk % inputs.size()][rows];
          const int later = chunk + kAhead;
          const uint4* run = runs[rows] + (later < kChunks ? first_run : in_strip * 4 * kChunks) +
                             later % kChunks * 4;
          if (kAhead == 0) in = *run;
          multiply_chunk(sums[rows], upper, lower, in);
          if (kAhead > 0) in = *run;
        }
      }
      if (index + i + kHeld < count) tiles[i].load(from, index + i + kHeld);
      if (in_strip > 0) continue;
      hand_over<kRowTiles>(sums, results);
      results += kStripSums<kRowTiles>;
      sums = {};
    }
  }
}

// `Extra` visits the tiles of forms that visit_tile() leaves out, or is void in a kernel that is
// given none.
template <int kRowTiles, class Extra, class Block>
__device__ __forceinline__ void multiply_any_form(const Weights& weights, const Block& block,
                                                  const TileRange& range, float* results) {
  const auto multiply = [&]<class Tile>(std::type_identity<Tile>) {
    multiply_range<Tile, kRowTiles, inputs_ahead<Tile, Extra, Block>()>(weights, block, range,
                                                                        results);
  };
  if constexpr (!std::is_void_v<Extra>) {
    if (weights.form == Form::kLowBit || weights.form == Form::kStored) {
      return Extra::visit(weights, multiply);
    }
  }
  visit_tile(weights.form, multiply);
}

// Adds up four results of `count` adjacent warps, in order.
template <int kRowTiles>
__device__ __forceinline__ float4 sum_warps(const float* first, int count) {
  float4 total{};
#pragma unroll 4
  for (int warp = 0; warp < count; ++warp) {
    total =
        add_fours(total, *reinterpret_cast<const float4*>(first + warp * kStripSums<kRowTiles>));
  }
  return total;
}

// What a warp needs to store its results. It waits in shared memory, before the sums, as the tiles
// need all the registers.
struct alignas(16) NarrowTask {
  BlockRows::Found rows;
  int target;
  int strip;
  int strips;
  int member;  // of the warps that share its strips
};

template <int kRowTiles>
__device__ __forceinline__ float* sums_of_warp(const NarrowProduct& job) {
  return reinterpret_cast<float*>(shared_as<NarrowTask>() + warp_count()) +
         warp_index() * job.strips_each * kStripSums<kRowTiles>;
}

// The warps of a strip share out its rows, eight at a time.
template <int kRowTiles>
__device__ __forceinline__ void store_strips(const NarrowProduct& job, const NarrowTask task) {
  const BlockRows block(job.product, task.rows);
  const int splits = job.splits.value();
  const int column = 4 * place_in_quad();
#pragma unroll 1
  for (int done = 0; done < task.strips && 8 * task.member < block.count(); ++done) {
    const Results results(job.product, block, task.target,
                          (task.strip + done) * kStripRows + column);
    const float* first =
        sums_of_warp<kRowTiles>(job) + (done - task.member) * kStripSums<kRowTiles> + column;
#pragma unroll 1
    for (int row = 8 * task.member + quad_index(); row < block.count() && !results.is_empty();
         row += 8 * job.warps_per_strip()) {
      results.store(block.output_row(row), [&](int side) {
        return sum_warps<kRowTiles>(
            first + side * splits * kStripSums<kRowTiles> + row * kSumStride, splits);
      });
    }
  }
}

// What a warp multiplies.
struct WarpShare {
  int target;
  int member;  // as in NarrowTask
  const Weights& weights;
  TileRange range;

  __device__ __forceinline__ bool is_empty() const {
    return range.strips <= 0 || range.first >= range.end;
  }
};

// Strips are numbered through all the targets.
__device__ __forceinline__ WarpShare share_of_warp(const NarrowProduct& job) {
  const Product& product = job.product;
  const int splits = job.splits.value();
  const int warp = static_cast<int>(blockIdx.x) * warp_count() + warp_index();
  const int team = warp / job.splits;  // of a strip of one matrix
  const int split = warp - team * splits;
  const int side = product.gated ? team & 1 : 0;
  int strip = (product.gated ? team >> 1 : team) * job.strips_each;
  int target = BlockRows::is_shared(product) ? Product::kSharedTarget : 0;
  while (target + 1 < job.target_count() && strip >= product.targets[target].weights.strips()) {
    strip -= product.targets[target++].weights.strips();
  }
  const Weights& weights = product.targets[target + side].weights;
  return {target,
          side * splits + split,
          weights,
          {strip, split * weights.tiles / job.splits, (split + 1) * weights.tiles / job.splits,
           std::min(job.strips_each, weights.strips() - strip)}};
}

// For every warp of the block. `inputs` has the matrix() and the input() of a BlockRows.
template <int kRowTiles, class Extra, class Inputs>
__device__ __forceinline__ void multiply_and_store(const NarrowProduct& job, const WarpShare& share,
                                                   const BlockRows& block, const Inputs& inputs) {
  if (lane_index() == 0) {
    shared_as<NarrowTask>()[warp_index()] = {block.found(), share.target, share.range.strip,
                                             share.range.strips, share.member};
  }
  float* sums = sums_of_warp<kRowTiles>(job);
  if (!share.is_empty()) {
    multiply_any_form<kRowTiles, Extra>(share.weights, inputs, share.range, sums);
  } else {
    hand_over<kRowTiles>({}, sums);
    wait_for_earlier_kernels();
  }
  __syncthreads();
  store_strips<kRowTiles>(job, shared_as<NarrowTask>()[warp_index()]);
}

template <int kRowTiles, class Extra>
__global__ void __launch_bounds__(
    (kRowTiles == 1 ? NarrowProduct::kMostWarps : NarrowProduct::kWarps) * kLanes,
    kRowTiles == 2 ? 2 : 1) narrow_product(const __grid_constant__ NarrowProduct job) {
  if (job.product.group_count == 0) allow_next_kernel();
  if constexpr (kRowTiles == 1) {
    const int exact = static_cast<int>(blockIdx.x - gridDim.x) + job.beside.blocks();
    if (exact >= 0) return multiply_two_outputs(job.beside, exact);
  }
  const WarpShare share = share_of_warp(job);
  const BlockRows block(job.product, 8 * kRowTiles);
  if (!BlockRows::is_shared(job.product)) allow_next_kernel();
  if (block.count() == 0) return;
  multiply_and_store<kRowTiles, Extra>(job, share, block, block);
}

template <int kRowTiles>
constexpr int narrow_shared_bytes(const NarrowProduct& job, int warps) {
  return warps * (int{sizeof(NarrowTask)} + job.strips_each * kStripSums<kRowTiles> * 4);
}

// For blocks of `warps`, a multiple of those that share a strip.
template <int kRowTiles>
Grid narrow_grid(const NarrowProduct& job, int warps) {
  const Product& product = job.product;
  int64_t strips = 0;
  for (int target = 0; target < job.target_count(); ++target) {
    strips += product.targets[target].weights.strips();
  }
  if (product.shared_rows > 0) {
    strips = std::max<int64_t>(strips, product.targets[Product::kSharedTarget].weights.strips());
  }
  const int64_t all_warps = divide_up(strips, job.strips_each) * job.warps_per_strip();
  return {product_blocks(product, divide_up(all_warps, warps) + job.beside.blocks(), 8 * kRowTiles),
          warps * kLanes, narrow_shared_bytes<kRowTiles>(job, warps)};
}

template <int kRowTiles, class Extra = void>
void launch_narrow(Stream& stream, const NarrowProduct& job) {
  stream.launch(narrow_product<kRowTiles, Extra>, narrow_grid<kRowTiles>(job, job.warps()), job);
}

}  // namespace tacit::cuda
