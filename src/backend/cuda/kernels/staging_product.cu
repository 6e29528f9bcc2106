#include "backend/cuda/kernels/fused_product.cuh"
#include "backend/cuda/kernels/row_instructions.cuh"

namespace tacit::cuda {
namespace {

constexpr int kRows = StagingProduct::kMostRows;

// A thread's part of a row, in the smallest block.
constexpr int kFours = StagingProduct::kMostWidth / 4 / (NarrowProduct::kWarps * kLanes);
using OwnFours = std::array<float4, kFours>;

// Shared memory has each warp's sum of squares for each row, and then the inputs.
constexpr int kSquaresBytes = kRows * kLanes * 4;

__device__ __forceinline__ int own_four(int index) {
  return index * thread_count() + thread_index();
}

// Zeros from `width` on.
__device__ __forceinline__ OwnFours load_own(const float* row, int width) {
  OwnFours fours{};
#pragma unroll
  for (int i = 0; i < kFours; ++i) {
    if (4 * own_four(i) < width) fours[i] = reinterpret_cast<const float4*>(row)[own_four(i)];
  }
  return fours;
}

__device__ __forceinline__ void normalise(const StagingProduct& job, int width,
                                          const OwnFours& weights, std::array<OwnFours, kRows>& x) {
  float* squares = prologue_memory<float>(job.narrow);
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    float own = 0;
#pragma unroll
    for (const float4& four : x[row]) own = add_dot(own, four, four);
    own = sum_lanes(own);
    if (lane_index() == 0) squares[row * kLanes + warp_index()] = own;
  }
  __syncthreads();
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (row == job.narrow.product.rows) break;
    const float part = lane_index() < warp_count() ? squares[row * kLanes + lane_index()] : 0;
    const float scale = inverse_root(sum_lanes(part), width, job.epsilon);
#pragma unroll
    for (int i = 0; i < kFours; ++i) x[row][i] = weigh_four(x[row][i], scale, weights[i]);
  }
}

__device__ __forceinline__ void stage_inputs(const StagingProduct& job, const BlockInputs& inputs) {
  const Product& product = job.narrow.product;
  const int width = product.targets[0].weights.inputs;
  const OwnFours weights = load_own(job.norm_weight, job.norm_weight != nullptr ? width : 0);
  const float* head =
      static_cast<const float*>(product.in.data) + BlockInputs::matrix() * product.in.head_stride;
  wait_for_earlier_kernels();

  std::array<OwnFours, kRows> x;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    x[row] = load_own(head + row * product.in.stride, row < product.rows ? width : 0);
  }
  if (job.norm_weight != nullptr) normalise(job, width, weights, x);
#pragma unroll
  for (int i = 0; i < kRows * kFours; ++i) {
    const int four = own_four(i % kFours);
    if (i / kFours < product.rows && 4 * four < BlockInputs::padded_width(job.narrow)) {
      inputs.store(i / kFours, four, x[i / kFours][i % kFours]);
    }
  }
}

// Along z, the blocks of the row instructions follow the heads.
__global__ void __launch_bounds__(NarrowProduct::kMostWarps* kLanes, 1)
    staging_product(const __grid_constant__ StagingProduct job) {
  allow_next_kernel();
  if (const int plane = BlockInputs::matrix() - job.narrow.product.heads; plane >= 0) {
    const auto number = static_cast<int>(plane * gridDim.x + blockIdx.x);
    const RowBlock block{number % job.beside.rows, number / job.beside.rows};
    const RowProgram& program = job.beside.program;
    return run_instructions(program, block, [&](const RowInstruction& op) {
      prepare_attention(op, block, program.step);
    });
  }
  prefetch_first_tiles(share_of_warp(job.narrow), BlockInputs::matrix());
  const BlockInputs inputs(job.narrow, prologue_memory<std::byte>(job.narrow) + kSquaresBytes);
  stage_inputs(job, inputs);
  inputs.multiply(job.narrow);
}

}  // namespace

void stage_and_multiply(Stream& stream, const StagingProduct& job) {
  static_assert(sizeof job <= 4096, "it fits a kernel's usual parameters");
  Grid grid = narrow_grid<1>(job.narrow, job.narrow.warps());
  grid.blocks.z += divide_up(int64_t{job.beside.rows} * job.beside.blocks_per_row, grid.blocks.x);
  grid.shared_bytes +=
      kSquaresBytes + job.narrow.product.rows * BlockInputs::row_stride(job.narrow);
  stream.launch(staging_product, grid, job);
}

}  // namespace tacit::cuda
