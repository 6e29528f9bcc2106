// The wide product on 8-bit tensor cores, and the rounding of its inputs. At twice the rate of
// BF16, a block needs more rows and more strips, or it would wait for the L2 cache.

#include "backend/cuda/kernels/int8_forms.cuh"
#include "backend/cuda/kernels/int8_product.h"
#include "backend/cuda/kernels/wide_product.cuh"

namespace tacit::cuda {
namespace {

constexpr int kWarps = WideProduct::warps_for(kInt8BlockRows);
constexpr int kSpanChunks = kInputMultiple / kChunkColumns;

// kInputMultiple values of a rounded row.
struct RoundedSpan {
  std::array<uint2, kLanes> codes;  // of each run, in the order of an Int8Run
  std::array<float, kSpanChunks> steps;
  std::array<uint32_t, kSpanChunks>
      sums;  // of the rounded values, each as a pair that adds up to it
};
static_assert(sizeof(RoundedSpan) == kRoundedSpanBytes);

// A whole number of up to 22 bits, added to this float or to its bits, gives the same.
constexpr float kWholeBias = 0x1.8p23F;

struct Rounding {
  Rows in;
  ChosenRows chosen;
  RoundedSpan* out;
  int32_t spans;  // of a row
};

// Of the quad's values. Magnitudes order as their bits do, and a NaN comes out on top.
__device__ __forceinline__ float largest_magnitude(const std::array<float, kRunValues>& values) {
  uint32_t bits = 0;
#pragma unroll
  for (const float value : values) bits = std::max(bits, std::bit_cast<uint32_t>(fabsf(value)));
  bits = std::max(bits, __shfl_xor_sync(kWholeWarp, bits, 1));
  return std::bit_cast<float>(std::max(bits, __shfl_xor_sync(kWholeWarp, bits, 2)));
}

// A warp takes a span, and a quad a chunk.
__global__ void __launch_bounds__(kWarps* kLanes) round_rows(const __grid_constant__ Rounding job) {
  constexpr float kLeastStep = 1e-32F;  // well above the subnormals, which are too coarse
  begin_kernel();
  const int span = static_cast<int>(blockIdx.y) * kWarps + warp_index();
  if (span >= job.spans) return;
  if (const auto& [experts, range] = job.chosen; experts != nullptr) {
    if (experts[blockIdx.x] < range.begin || experts[blockIdx.x] >= range.end) return;
  }
  const float* row = job.in.data + blockIdx.x * job.in.stride;
  const int four = 2 * (span * kLanes + lane_index());
  const float4 low = load_four(row, static_cast<int>(job.in.width), four);
  const float4 high = load_four(row, static_cast<int>(job.in.width), four + 1);
  const std::array values{low.x, high.x, low.y, high.y, low.z, high.z, low.w, high.w};

  const float step = largest_magnitude(values) / 127;
  std::array<uint32_t, 2> codes{};
  float total = 0;
#pragma unroll
  for (int i = 0; i < kRunValues; ++i) {
    const float biased = (step > kLeastStep ? values[i] / step : 0) + kWholeBias;
    codes[i / 4] |= (std::bit_cast<uint32_t>(biased) & 255) << (i % 4 * 8);
    total += biased - kWholeBias;
  }
  const float sum = step * sum_lanes<4>(total);

  RoundedSpan& out = job.out[int64_t{blockIdx.x} * job.spans + span];
  out.codes[lane_index()] = {codes[0], codes[1]};
  if (place_in_quad() != 0) return;
  out.steps[quad_index()] = step;
  out.sums[quad_index()] = make_pair(sum, sum - first_of_pair(make_pair(sum, 0)));
}

// The block's rows are two halves, of which the second may be empty.
constexpr int kHalfRows = kInt8BlockRows / 2;
constexpr int kHalfTiles = kHalfRows / 8;

// A stage is a span of every row: the pieces of the codes, and then that of the steps and sums. A
// row's four runs of 16 bytes are reordered in each piece, so that lanes read different banks.
class SpanStage {
 public:
  static constexpr int kStages = 2;
  static constexpr int kRowTiles = 2 * kHalfTiles;
  static constexpr int kRowBytes = 64;  // in a piece
  static constexpr int kRowPieces = kRoundedSpanBytes / kRowBytes;
  static constexpr int kBytes = kInt8BlockRows * kRoundedSpanBytes;
  using Copier = StageCopier<kStages, kRowPieces, kRowTiles, kRowPieces * kRowTiles>;

  // Run t of a row of a piece is at place t ^ swizzle(row).
  static __device__ __forceinline__ int swizzle(int row) { return (row & 2) | row >> 2; }

  explicit __device__ __forceinline__ SpanStage(int stage) : first_(stage % kStages * kBytes) {}

  // A lane's operands.
  __device__ __forceinline__ uint2 codes(int chunk, int tile) const {
    return read<uint2>(tile, quad_index(), chunk * kChunkColumns + 8 * place_in_quad());
  }
  __device__ __forceinline__ uint2 sums(int tile) const {
    return read<uint2>(tile, quad_index(), offsetof(RoundedSpan, sums) + 8 * place_in_quad());
  }

  // Of the two rows whose results the lane has.
  __device__ __forceinline__ float2 steps(int chunk, int tile) const {
    const int byte = static_cast<int>(offsetof(RoundedSpan, steps)) + 4 * chunk;
    return {read<float>(tile, 2 * place_in_quad(), byte),
            read<float>(tile, 2 * place_in_quad() + 1, byte)};
  }

 private:
  // At `byte` of the RoundedSpan of one of a tile's eight rows.
  template <class T>
  __device__ __forceinline__ T read(int tile, int row, unsigned byte) const {
    const unsigned piece = byte / kRowBytes * kRowTiles + tile;
    const unsigned place = byte % kRowBytes ^ 16 * swizzle(row);
    return *reinterpret_cast<const T*>(shared_memory() + first_ + (8 * piece + row) * kRowBytes +
                                       place);
  }

  int first_;
};

// A chunk of a strip. The tensor cores add its products to the bits of kWholeBias, so that they
// come out as floats. One multiply-add then takes the bias off, exactly, and applies the weights'
// step. Another applies the input's.
struct ChunkWeights {
  __device__ __forceinline__ void add_product(float4& sums, uint2 in, float2 in_steps) const {
    const uint4 biased =
        multiply_int8_tiles({upper.codes.x, lower.codes.x, upper.codes.y, lower.codes.y}, in,
                            std::bit_cast<uint32_t>(float{kWholeBias}));
    const auto scaled = [](uint32_t bits, float step) {
      return fmaf(std::bit_cast<float>(bits), step, -kWholeBias * step);
    };
    sums = fma_fours({scaled(biased.x, upper.step), scaled(biased.y, upper.step),
                      scaled(biased.z, lower.step), scaled(biased.w, lower.step)},
                     {in_steps.x, in_steps.y, in_steps.x, in_steps.y}, sums);
  }

  Int8Run upper;
  Int8Run lower;
};

// A warp's sums for its two strips, in each half of the block's rows.
using WarpSums = std::array<PairSums<kHalfTiles>, 2>;

template <int kRowTiles, class Visit>
__device__ __forceinline__ void for_each_tile(WarpSums& sums, const Visit& visit) {
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) {
    // This keeps the compiler from reading all the inputs at once, for which it lacks registers.
    if (i == 2 * kHalfTiles) __syncwarp();
    const int tile = i / 2;
    visit(tile, i % 2, sums[tile / kHalfTiles][i % 2][tile % kHalfTiles]);
  }
}

template <class Tile>
constexpr int kTileChunks = tile_shape(Tile::kForm).chunks;

// The tiles start at chunk `first` of the stage, with `columns` left in the rows.
// load_next() overwrites them once they are read. Returns false if the rows end within them.
template <int kRowTiles, class Tile, class LoadNext>
__device__ __forceinline__ bool add_tiles(WarpSums& sums, const std::array<Tile, 2>& tiles,
                                          const SpanStage& stage, int first, int columns,
                                          const LoadNext& load_next) {
  const Int8Reader<Tile> left{tiles[0]};
  const Int8Reader<Tile> right{tiles[1]};
  // One BF16 product takes off the minimums of all eight chunks.
  if constexpr (Tile::kForm == Form::kQ4K || Tile::kForm == Form::kQ5K) {
    const std::array sides{left.minimums(), right.minimums()};
    for_each_tile<kRowTiles>(sums, [&](int tile, int side, float4& own) {
      float4 counted{};
      multiply_tiles(counted, sides[side].counts, stage.sums(tile));
      const auto [upper, lower] = sides[side].units;
      own = fma_fours(counted, {-upper, -upper, -lower, -lower}, own);
    });
  }
#pragma unroll
  for (int chunk = 0; chunk < kTileChunks<Tile>; ++chunk) {
    // Without both lines, the compiler starts on later chunks until it runs out of registers.
    if (chunk * kChunkColumns >= columns) return false;
    __syncwarp();
    const std::array sides{ChunkWeights{left.run(chunk, 0), left.run(chunk, 1)},
                           ChunkWeights{right.run(chunk, 0), right.run(chunk, 1)}};
    if (chunk + 1 == kTileChunks<Tile>) load_next();
    for_each_tile<kRowTiles>(sums, [&](int tile, int side, float4& own) {
      sides[side].add_product(own, stage.codes(first + chunk, tile),
                              stage.steps(first + chunk, tile));
    });
  }
  return true;
}

template <class Tile, int kRowTiles>
__device__ __forceinline__ WarpSums multiply_spans(const WideProduct& job, const BlockRows& block,
                                                   const StripPair& pair, int split) {
  constexpr int kSpanTiles = kSpanChunks / kTileChunks<Tile>;
  const int all_tiles = job.product.targets[0].weights.tiles;
  const int all_spans = (all_tiles + kSpanTiles - 1) / kSpanTiles;
  const int first = split * all_spans / job.splits;
  const int spans = (split + 1) * all_spans / job.splits - first;
  const int count = std::min(spans * kSpanTiles, all_tiles - first * kSpanTiles);
  const int columns = job.product.targets[0].weights.inputs - first * kInputMultiple;
  const PairTiles<Tile> from(pair, block.matrix(), first * kSpanTiles);
  std::array<Tile, 2> tiles;
  from.load(tiles, 0);
  SpanStage::Copier copier(block, first * SpanStage::kRowPieces,
                           warp_index() < kCopyingWarps ? spans : 0,
                           place_in_quad() ^ SpanStage::swizzle(quad_index()));
  wait_for_earlier_kernels();
  copier.start(0);

  WarpSums sums{};
#pragma unroll 1
  for (int index = 0; index < count; ++index) {
    const int span = index / kSpanTiles;
    if (index % kSpanTiles == 0) {
      wait_for_copies<0>();
      hand_over_stage();
      copier.start(span + 1);
    }
    const bool is_whole =
        add_tiles<kRowTiles>(sums, tiles, SpanStage(span), index % kSpanTiles * kTileChunks<Tile>,
                             columns - index * kTileChunks<Tile> * kChunkColumns,
                             [&] { from.load(tiles, std::min(index + 1, count - 1)); });
    if (!is_whole) break;
  }
  hand_over_stage();
  return sums;
}

template <class Tile>
__global__ void __launch_bounds__(kWarps* kLanes, 1)
    int8_product(const __grid_constant__ WideProduct job) {
  const WidePlace place(job, kWarps);
  const StripPair pair(job, place.pair);
  const BlockRows block(job.product, kInt8BlockRows);
  allow_next_kernel();
  if (block.count() == 0) return;
  WarpSums sums;
  with_row_tiles<kInt8BlockRows>(block, [&](auto row_tiles) {
    sums = multiply_spans<Tile, decltype(row_tiles)::value>(job, block, pair, place.split);
  });

  // Shared memory has room for the results of one half at a time.
  float* results = shared_as<float>() + warp_index() * kHalfRows * kPairStride;
#pragma unroll 1
  for (int first = 0; first < block.count(); first += kHalfRows) {
    const int count = std::min(block.count() - first, +kHalfRows);
    const BlockRows half(job.product, {{block.matrix(), block.first() + first, count}, 0});
    transpose_sums<kHalfTiles>(sums[0], results);
    pair.finish(half, place.split, results);
    sums[0] = sums[1];
    __syncwarp();
  }
}

}  // namespace

// A Staged counts in values of two bytes.
Staged round_to_int8(Stream& stream, Rows in, std::byte* memory, ChosenRows chosen) {
  const auto spans = static_cast<int32_t>(divide_up(in.width, kInputMultiple));
  stream.launch(round_rows, {blocks(in.count, divide_up(spans, kWarps)), kWarps * kLanes},
                Rounding{in, chosen, reinterpret_cast<RoundedSpan*>(memory), spans});
  return {.data = memory, .stride = rounded_row_bytes(in.width) / 2};
}

void multiply_wide_int8(Stream& stream, const WideProduct& job) {
  constexpr int kSharedBytes = SpanStage::kStages * SpanStage::kBytes;
  static_assert(kWarps * kHalfRows * kPairStride * 4 <= kSharedBytes);
  const int64_t across = divide_up(job.pairs(), kWarps);
  const Grid grid{product_blocks(job.product, across * job.splits, kInt8BlockRows), kWarps * kLanes,
                  kSharedBytes};
  visit_int8_tile(job.product.targets[0].weights.type, [&]<class Tile>(std::type_identity<Tile>) {
    stream.launch(int8_product<Tile>, grid, job);
  });
  add_partial_sums(stream, job);
}

}  // namespace tacit::cuda
