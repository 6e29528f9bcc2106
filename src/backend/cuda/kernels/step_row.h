#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/step.h"

namespace tacit::cuda {

// One row of a step, as the kernels read it. A step is an array of these, its page tables, and for
// a model with recurrent state, its StateVisits. A row that only pads a step has position and slot
// -1.
struct StepRow {
  // `drawn` has the tokens that were drawn last, which an earlier kernel may still be writing.
  constexpr TokenId token_given(const TokenId* drawn) const {
    return token >= 0 ? token : std::max(drawn[drawn_token(token)], 0);
  }

  // Whether its slot is that of its position, as it is for all but some rows of a tree.
  constexpr bool is_in_place() const { return (ancestors & (ancestors + 1)) == 0; }

  uint64_t ancestors = 0;
  int32_t token = 0;
  int32_t position = -1;
  int32_t slot = -1;
  int32_t page_table = 0;     // in 4-byte words from this row
  int32_t output_source = 0;  // the row that output row of this number is taken from
  int32_t state = -1;         // the slot that its sequence starts from
  int32_t earlier_rows = 0;   // how many of the tokens before it are in the step

  // Of the sequence of this number, counted from the longest. Those left over have no visits.
  int32_t visits = 0;  // in 4-byte words from this row
  int32_t visit_count = 0;
  int32_t unused = 0;
};

}  // namespace tacit::cuda
