#pragma once

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/staged.h"
#include "backend/cuda/kernels/step_row.h"

namespace tacit::cuda {

inline constexpr int kMostIndexerDim = 128;

// Chooses top_k slots for each row that has more positions than that.
struct Indexing {
  const StepRow* step = nullptr;
  int32_t rows = 0;
  int32_t rows_per_block = 1;  // above 1 only for rows that follow each other in one sequence
  int32_t longest = 0;         // no row has more positions
  int32_t heads = 0;
  int32_t top_k = 0;
  Staged queries;
  const float* head_weights = nullptr;
  int64_t head_weights_stride = 0;
  CacheRows keys;
  float* scores = nullptr;  // scratch: [rows][longest]
  int32_t* slots = nullptr;
};

// The shared memory that each of rows_per_block takes.
int indexer_row_bytes(int heads);

void choose_slots(Stream& stream, const Indexing& job);

// Used by choose_slots(), once the scores are there.
void keep_best_slots(Stream& stream, const Indexing& job);

}  // namespace tacit::cuda
