#pragma once

#include "backend/ops.h"

namespace tacit {

// A micro-batch of a step whose rows the ranks share out, as one rank sees it.
struct BatchRows {
  // Its place in activations that have room for the whole step. The rank's own rows lie at the
  // start of that, until the others are gathered.
  Rows all_of(Rows step) const { return step.slice(rows.begin, rows.size()); }
  Rows own_of(Rows step) const { return step.slice(rows.begin, own_rows); }

  void start_gather(Ops& ops, Rows step, bool exact = false) const {
    ops.enqueue(op::AllGatherRows{batch, own_of(step), all_of(step), exact});
  }

  MicroBatch batch;
  Range rows;  // of the step
  int64_t own_rows = 0;
};

}  // namespace tacit
