#pragma once

#include "models/decoder.h"
#include "models/token_tables.h"

// Steps whose rows the ranks share out, as docs/parallel.md describes.
namespace tacit {

// Whether ranks can share out a step's rows, which takes a KV cache that each has whole.
bool can_split_rows(const ModelConfig& config);

// The micro-batches of such a step.
int64_t count_micro_batches(int64_t rows, const Parallelism& parallelism);

// Takes such a step from its tokens up to the last feed-forward.
struct SplitPass {
  // Of `own_residual`, for steps of up to `rows`.
  static int64_t most_own_rows(int64_t rows, int64_t ranks);

  void run(Ops& ops) const;

  const Parallelism& parallelism;
  const TokenTables& tables;
  const Decoder& decoder;
  Rows own_residual;
  Rows all;  // has the step's rows, and until the end takes the ranks' parts of each sum
  bool gathers_result = false;  // whether the residual ends up there
};

}  // namespace tacit
