#include "backend/cuda/kernels/ceilings.h"
#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/wgmma.cuh"

namespace tacit::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kChains = 8;
constexpr int kRounds = 4096;

struct Probe {
  const uint4* words;
  int64_t count;
  float* sink;
};

// Stores in a case that the compiler cannot rule out, so that it keeps the work.
__device__ __forceinline__ void keep(const Probe& probe, float result) {
  if (result == 0.123456F) *probe.sink = result;
}

__global__ void __launch_bounds__(kThreads) read_words(const __grid_constant__ Probe probe) {
  begin_kernel();
  const int64_t first = int64_t{blockIdx.x} * kThreads * kChains + thread_index();
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kChains; ++i) {
    const uint4 word =
        load_weights(probe.words + std::min(first + int64_t{i} * kThreads, probe.count - 1));
    bits ^= word.x ^ word.y ^ word.z ^ word.w;
  }
  keep(probe, std::bit_cast<float>(bits));
}

__global__ void __launch_bounds__(kThreads) tile_chains(const __grid_constant__ Probe probe) {
  begin_kernel();
  const uint32_t pair = make_pair(sinf(static_cast<float>(thread_index())), 1);
  std::array<float4, kChains> sums{};
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (unsigned i = 0; i < kChains; ++i)
      multiply_tiles(sums[i], {pair, pair, pair, pair}, {pair, pair + i});
  }
#pragma unroll
  for (const float4& sum : sums) keep(probe, sum.x);
}

__global__ void __launch_bounds__(kThreads) float_chains(const __grid_constant__ Probe probe) {
  begin_kernel();
  const float step = 1 / static_cast<float>(thread_index() + 2);
  std::array<float, kChains> sums{0, 1, 2, 3, 4, 5, 6, 7};
#pragma unroll 16
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (float& sum : sums) sum = fmaf(sum, step, 1);
  }
#pragma unroll
  for (const float sum : sums) keep(probe, sum);
}

double run_chains(Stream& stream, void (*kernel)(Probe), const Probe& probe) {
  const int count = 16 * stream.card().multiprocessors;
  stream.launch(kernel, {blocks(count), kThreads}, probe);
  return 1.0 * count * kThreads * kChains * kRounds;
}

// Never launched. Its bound tells code for sm_90a from code for sm_90, as no attribute does.
__global__ void __launch_bounds__(kCompilesWgmma ? 2 * kLanes : kLanes)
    tell_of_wgmma(Probe /*probe*/) {}

}  // namespace

void read_memory(Stream& stream, const std::byte* memory, int64_t bytes, float* sink) {
  constexpr int64_t kBlockWords = int64_t{kThreads} * kChains;
  const int64_t count = bytes / 16;
  stream.launch(read_words, {blocks((count + kBlockWords - 1) / kBlockWords), kThreads},
                Probe{reinterpret_cast<const uint4*>(memory), count, sink});
}

double multiply_tiles_only(Stream& stream, float* sink) {
  return run_chains(stream, tile_chains, {.sink = sink}) * (16 * 8 * 16) / kLanes;
}

double multiply_floats_only(Stream& stream, float* sink) {
  return run_chains(stream, float_chains, {.sink = sink});
}

bool is_compiled_with_wgmma() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, tell_of_wgmma) == cudaSuccess &&
         attributes.maxThreadsPerBlock > kLanes;
}

int compiled_architecture() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, read_words) == cudaSuccess ? attributes.ptxVersion : 0;
}

}  // namespace tacit::cuda
