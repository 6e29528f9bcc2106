#pragma once

#include "backend/cuda/kernels/step_row.h"
#include "backend/cuda/stream.h"
#include "backend/draft_chains.h"

namespace tacit::cuda {

// One that only pads a step has an end of 0.
struct ChainRoot {
  Chain chain;
  TokenId token = 0;
  int32_t position = 0;
  int32_t page_table = 0;  // in 4-byte words from the first of the step's rows
};

// A sequence's next root.
struct ChainTip {
  TokenId token = 0;
  int32_t position = 0;
  int32_t source = 0;
};

struct ChainLayout {
  int32_t sequences = 0;
  int32_t drafts = 0;
  int32_t pass = 0;  // below `drafts` a guess, then the target's, and then the one that follows it

  ChainRoot* roots = nullptr;  // [sequences]; the first pass resolves those that go on from a tip
  ChainTip* tips = nullptr;    // [sequences]; the last pass writes them
  const TokenId* sampled = nullptr;  // for each row of the pass before
  TokenId* verified = nullptr;       // [sequences][1 + drafts]
  StepRow* rows = nullptr;
  Draw* draws = nullptr;  // for each row
};

// Writes the step of one pass of a chained step, and how to sample its rows.
void lay_out_chains(Stream& stream, const ChainLayout& layout);

}  // namespace tacit::cuda
