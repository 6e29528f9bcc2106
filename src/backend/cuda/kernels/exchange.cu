#include "backend/cuda/kernels/exchange.h"
#include "backend/cuda/kernels/fours.cuh"
#include "backend/exact_sum.h"

namespace tacit::cuda {
namespace {

constexpr int kThreads = 256;

__device__ __forceinline__ int64_t value_index() {
  return int64_t{blockIdx.x} * kThreads + thread_index();
}

__global__ void __launch_bounds__(kThreads) make_terms(const __grid_constant__ ExactTerms job) {
  begin_kernel();
  const int64_t i = value_index();
  if (i < job.count) job.terms[i] = (job.accumulate ? job.terms[i] : 0) + exact_term(job.values[i]);
}

__global__ void __launch_bounds__(kThreads) round_terms(const __grid_constant__ ExactTerms job) {
  begin_kernel();
  const int64_t i = value_index();
  if (i < job.count) job.values[i] = static_cast<float>(job.terms[i]);
}

// Along x come the rows, and along y their columns.
__global__ void __launch_bounds__(kThreads) copy_wide(const __grid_constant__ WideCopy job) {
  begin_kernel();
  const int index = static_cast<int>(blockIdx.y) * kThreads + thread_index();
  const auto width = static_cast<int>(job.from.width);
  store_four(job.to.data + blockIdx.x * job.to.stride, width, index,
             load_four(job.from.data + blockIdx.x * job.from.stride, width, index));
}

int64_t blocks_for(int64_t threads) {
  return (threads + kThreads - 1) / kThreads;
}

}  // namespace

void make_exact_terms(Stream& stream, const ExactTerms& job) {
  stream.launch(make_terms, {blocks(blocks_for(job.count)), kThreads}, job);
}

void round_exact_terms(Stream& stream, const ExactTerms& job) {
  stream.launch(round_terms, {blocks(blocks_for(job.count)), kThreads}, job);
}

void copy_wide_rows(Stream& stream, const WideCopy& job) {
  const int fours = fours_in(static_cast<int>(job.from.width));
  stream.launch(copy_wide, {blocks(job.from.count, blocks_for(fours)), kThreads}, job);
}

}  // namespace tacit::cuda
