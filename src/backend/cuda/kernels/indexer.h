#pragma once

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/staged.h"
#include "backend/cuda/kernels/step_row.h"
#include "backend/op_arguments.h"

namespace tacit::cuda {

// Of keys that are pooled, or that are scored on tensor cores.
inline constexpr int kMostIndexerDim = 128;

// The most queries, of one row or of several, that a block scores by the best key.
inline constexpr int kBestKeyColumns = 64;

// Chooses the slots of each row that `out` limits. The runs of positions are what is scored.
struct Indexing {
  const StepRow* step = nullptr;
  int32_t rows = 0;
  int32_t rows_per_block = 1;  // above 1 only for rows that follow each other in one sequence
  int32_t longest = 0;         // no row has more runs
  int32_t heads = 0;
  Staged queries;
  const float* head_weights = nullptr;  // null for op::SelectByBestKey
  int64_t head_weights_stride = 0;
  CacheRows keys;
  int32_t span = 1;
  CacheRows step_keys;      // optional: as in op::Select, with a slot for each row
  float* scores = nullptr;  // scratch: [rows][lists()][longest]
  Selection out;

  constexpr int pool() const { return static_cast<int>(out.pool); }
  constexpr bool by_best_key() const { return head_weights == nullptr; }
  constexpr int lists() const { return by_best_key() ? heads : 1; }  // of slots, for each row
  constexpr float* scores_of(int64_t row, int list = 0) const {
    return scores + (row * lists() + list) * longest;
  }

  // How many runs a row chooses from: none, if it sees all its positions.
  constexpr int runs_of(const StepRow& row) const {
    return out.limits(row.position) ? (row.position + (out.takes_own_run ? 0 : 1)) / pool() : 0;
  }

  // A slot below 0 is that of one of the step's keys, counted back from the rows' end.
  constexpr const std::byte* key_at(int slot) const {
    return slot < 0 ? step_keys.row(0, rows + slot) : keys.row(0, slot);
  }
};

// As op::PoolKeys.
struct Pooling {
  const StepRow* step = nullptr;
  int32_t pool = 0;
  CacheRows keys;
  CacheRows gates;
  const float* bias = nullptr;
  Rows out;
};

void pool_keys(Stream& stream, const Pooling& job);

// Other keys need their queries in float32.
constexpr bool suits_tensor_cores(const CacheRows& keys) {
  return keys.dim <= kMostIndexerDim && keys.dim % kRunValues == 0;
}

int most_rows_per_block(const Indexing& job);

void choose_slots(Stream& stream, const Indexing& job);

// Used by choose_slots(), once the scores are there.
void keep_best_slots(Stream& stream, const Indexing& job);

}  // namespace tacit::cuda
