#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/routing.h"
#include "backend/cuda/kernels/row_program.h"

// Narrow products that spare the small kernel before them its launch: every block does that
// kernel's work for itself, in shared memory, so no block waits for another. Their weights are in
// any form but kStored and kLowBit, and each warp takes one strip.
namespace tacit::cuda {

// Rounds its float32 input to BF16 itself, after a norm if it has one. Further blocks may run row
// instructions that neither change what it reads nor touch what it writes.
struct StagingProduct {
  static constexpr int kMostRows = 4;
  static constexpr int kMostWidth = 2048;

  NarrowProduct narrow;  // each head of its input is whole, aligned fours
  const float* norm_weight = nullptr;
  float epsilon = 0;
  RowBlocks beside;
};

void stage_and_multiply(Stream& stream, const StagingProduct& job);

// By head, of one row of attention whose splits have not been merged. Its input is where that
// attention stages a row that it has not split, and each head is whole fours.
struct MergingProduct {
  static constexpr int kWarps = 16;

  NarrowProduct narrow;
  Attention attention;
};

void merge_and_multiply(Stream& stream, const MergingProduct& job);

// The gated product of unsorted choices that have not been made. Each choice is a group, so rows
// that have an expert in common each read it. The routing is in memory before the next kernel
// starts.
struct RoutingProduct {
  NarrowProduct narrow;
  Route route;
};

void route_and_multiply(Stream& stream, const RoutingProduct& job);

}  // namespace tacit::cuda
