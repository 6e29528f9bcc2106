#include <algorithm>
#include <array>

#include "backend/cuda/kernels/exchange.h"
#include "backend/cuda/kernels/fours.cuh"
#include "backend/exact_sum.h"
#include "backend/gpu_batches.h"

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

struct WideCopies {
  std::array<WideCopy, kCopiesInLaunch> each;
};

// Along x come the rows, along y their columns, and along z the copies.
__global__ void __launch_bounds__(kThreads) copy_wide(const __grid_constant__ WideCopies copies) {
  begin_kernel();
  const WideCopy& job = copies.each[blockIdx.z];
  const int index = static_cast<int>(blockIdx.y) * kThreads + thread_index();
  const auto width = static_cast<int>(job.from.width);
  store_four(job.to.data + blockIdx.x * job.to.stride, width, index,
             load_four(job.from.data + blockIdx.x * job.from.stride, width, index));
}

// In these two, the rows of a piece come along x, their columns along y, and the ranks along z.
__global__ void __launch_bounds__(kThreads) to_pieces(const __grid_constant__ RowPieces job) {
  begin_kernel();
  const int index = static_cast<int>(blockIdx.y) * kThreads + thread_index();
  const auto width = static_cast<int>(job.rows.width);
  const int64_t row = job.split.row_of(blockIdx.z, blockIdx.x);
  float4 values = all_four(0);
  if (row != RowSplit::kNoRow) {
    float* part = job.rows.data + row * job.rows.stride;
    values = load_four(part, width, index);
    store_four(part, width, index, all_four(0));
  }
  store_four(job.pieces.from_row(blockIdx.z * job.split.most() + blockIdx.x), width, index, values);
}

__global__ void __launch_bounds__(kThreads) to_rows(const __grid_constant__ GatheredRows job) {
  begin_kernel();
  const auto& [rows, split, pieces] = job.from;
  const int index = static_cast<int>(blockIdx.y) * kThreads + thread_index();
  const auto width = static_cast<int>(rows.width);
  const int64_t row = split.row_of(blockIdx.z, blockIdx.x);
  if (row == RowSplit::kNoRow) return;
  const int64_t rank = job.source >= 0 ? job.source : int64_t{blockIdx.z};
  const int64_t place = rank * split.most() + blockIdx.x % split.count_of(rank);
  const float4 values = load_four(pieces.from_row(place), width, index);
  store_four(rows.data + row * rows.stride, width, index, values);
  if (job.copy.data != nullptr) store_four(job.copy.from_row(row), width, index, values);
}

int64_t blocks_for(int64_t threads) {
  return (threads + kThreads - 1) / kThreads;
}

dim3 blocks_for(const RowPieces& job) {
  return blocks(job.split.most(), blocks_for(fours_in(static_cast<int>(job.rows.width))),
                job.split.ranks);
}

}  // namespace

void make_exact_terms(Stream& stream, const ExactTerms& job) {
  stream.launch(make_terms, {blocks(blocks_for(job.count)), kThreads}, job);
}

void round_exact_terms(Stream& stream, const ExactTerms& job) {
  stream.launch(round_terms, {blocks(blocks_for(job.count)), kThreads}, job);
}

void copy_wide_rows(Stream& stream, std::span<const WideCopy> copies) {
  for (int64_t first = 0; first < std::ssize(copies); first += kCopiesInLaunch) {
    const int64_t count = std::min(kCopiesInLaunch, std::ssize(copies) - first);
    WideCopies job;
    int64_t widest = 0;
    for (int64_t i = 0; i < count; ++i) {
      job.each[i] = copies[first + i];
      widest = std::max(widest, job.each[i].from.width);
    }
    const int64_t column_blocks = blocks_for(fours_in(static_cast<int>(widest)));
    stream.launch(copy_wide, {blocks(job.each[0].from.count, column_blocks, count), kThreads}, job);
  }
}

void move_rows_to_pieces(Stream& stream, const RowPieces& job) {
  stream.launch(to_pieces, {blocks_for(job), kThreads}, job);
}

void copy_pieces_to_rows(Stream& stream, const GatheredRows& job) {
  stream.launch(to_rows, {blocks_for(job.from), kThreads}, job);
}

}  // namespace tacit::cuda
