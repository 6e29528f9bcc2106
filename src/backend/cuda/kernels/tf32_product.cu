// Float32 products of many rows, on tensor cores. Each value is the sum of two TF32 values, and
// three of their four products give about 22 bits of the whole one.

#include "backend/cuda/kernels/stored.cuh"
#include "backend/cuda/kernels/strip_pair.cuh"
#include "base/arithmetic.h"

namespace tacit::cuda {
namespace {

constexpr int kFloatRowTiles = WideProduct::kFloatRows / 8;

using RunBits = std::array<uint32_t, kRunValues>;

struct SplitRun {
  __device__ __forceinline__ explicit SplitRun(const Run& run) {
#pragma unroll
    for (int i = 0; i < kRunValues; ++i) {
      high[i] = (std::bit_cast<uint32_t>(run[i]) + 0x1000) & 0xffffe000;
      low[i] = std::bit_cast<uint32_t>(run[i] - std::bit_cast<float>(high[i]));
    }
  }

  RunBits high;
  RunBits low;
};

// Like multiply_chunk().
__device__ __forceinline__ void multiply_bits(float4& sums, const RunBits& upper,
                                              const RunBits& lower, const RunBits& in) {
#pragma unroll
  for (int i = 0; i < kRunValues; i += 2) {
    multiply_tf32_tiles(sums, {upper[i], lower[i], upper[i + 1], lower[i + 1]}, {in[i], in[i + 1]});
  }
}

// A lane's runs of one chunk: of the halves of both strips, and of each tile of rows.
struct FloatChunk {
  std::array<Run, 4> weights;
  std::array<Run, kFloatRowTiles> inputs;
};

// Tensor cores round their sums toward zero, so each chunk starts afresh, with its smallest terms.
__device__ __forceinline__ void add_chunk(PairSums<kFloatRowTiles>& sums, const FloatChunk& chunk) {
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const SplitRun upper(chunk.weights[2 * side]);
    const SplitRun lower(chunk.weights[2 * side + 1]);
#pragma unroll
    for (int rows = 0; rows < kFloatRowTiles; ++rows) {
      const SplitRun in(chunk.inputs[rows]);
      float4 added{};
      multiply_bits(added, upper.low, lower.low, in.high);
      multiply_bits(added, upper.high, lower.high, in.low);
      multiply_bits(added, upper.high, lower.high, in.high);
      sums[side][rows] = add_fours(sums[side][rows], added);
    }
  }
}

// Any weights and inputs, or aligned rows of whole chunks. No branch then comes between the loads.
enum class Loads { kAny, kWholeF32, kWholeBf16 };

__device__ __forceinline__ Run load_whole_run(const float* row, int run) {
  const auto* fours = reinterpret_cast<const float4*>(row) + 2 * run;
  return as_run(fours[0], fours[1]);
}

template <Loads kLoads>
__device__ __forceinline__ Run load_weight_run(const Weights& weights, int matrix, int output,
                                               int run) {
  if (kLoads == Loads::kAny) return load_exact(weights, matrix, output, run);
  const std::byte* row = stored_row(weights, matrix, output);
  if (kLoads == Loads::kWholeF32) return load_whole_run(reinterpret_cast<const float*>(row), run);
  const uint4 pairs = reinterpret_cast<const uint4*>(row)[run];
  return as_run(widen_pairs({pairs.x, pairs.y}), widen_pairs({pairs.z, pairs.w}));
}

// Along x come the pairs of strips, and then the splits.
template <Loads kLoads>
__global__ void __launch_bounds__(WideProduct::kWarps* kLanes, 2)
    tf32_product(const __grid_constant__ WideProduct job) {
  allow_next_kernel();
  const int task = static_cast<int>(blockIdx.x) * WideProduct::kWarps + warp_index();
  const int split = task / job.pairs();
  if (split >= job.splits) return;
  const StripPair pair(job, task % job.pairs());
  const BlockRows block(job.product, WideProduct::kFloatRows);
  const Weights& weights = pair.weights(0);
  std::array<const float*, kFloatRowTiles> rows;
#pragma unroll
  for (int i = 0; i < kFloatRowTiles; ++i) rows[i] = block.input<float>(8 * i + quad_index());
  const int chunks = (weights.inputs + kChunkColumns - 1) / kChunkColumns;
  const int end = (split + 1) * chunks / job.splits;
  wait_for_earlier_kernels();

  PairSums<kFloatRowTiles> sums{};
  for (int index = split * chunks / job.splits; index < end; ++index) {
    const int run = 4 * index + place_in_quad();
    FloatChunk chunk;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int output =
          std::min(pair.strip(0) * kStripRows + 8 * i + quad_index(), weights.outputs - 1);
      chunk.weights[i] = load_weight_run<kLoads>(weights, block.matrix(), output, run);
      chunk.inputs[i] = kLoads == Loads::kAny ? load_run(rows[i], weights.inputs, run)
                                              : load_whole_run(rows[i], run);
    }
    add_chunk(sums, chunk);
  }
  float* results = shared_as<float>() + warp_index() * WideProduct::kFloatRows * kPairStride;
  transpose_sums<kFloatRowTiles>(sums, results);
  pair.finish(block, split, results);
}

auto* choose_tf32_kernel(const Product& product) {
  const Weights& weights = product.targets[0].weights;
  const Staged& in = product.in;
  if (!weights.is_plain() || weights.inputs % kChunkColumns != 0 ||
      reinterpret_cast<uintptr_t>(in.data) % 16 != 0 || (in.stride | in.head_stride) % 4 != 0) {
    return tf32_product<Loads::kAny>;
  }
  return weights.type == WeightType::kF32 ? tf32_product<Loads::kWholeF32>
                                          : tf32_product<Loads::kWholeBf16>;
}

}  // namespace

void multiply_float_wide(Stream& stream, const WideProduct& job) {
  constexpr int kWarps = WideProduct::kWarps;
  const int64_t across = divide_up(int64_t{job.pairs()} * job.splits, kWarps);
  stream.launch(choose_tf32_kernel(job.product),
                {product_blocks(job.product, across, WideProduct::kFloatRows), kWarps * kLanes,
                 kWarps * WideProduct::kFloatRows * kPairStride * 4},
                job);
  add_partial_sums(stream, job);
}

}  // namespace tacit::cuda
