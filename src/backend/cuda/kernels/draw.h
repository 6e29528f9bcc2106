#pragma once

#include "backend/cuda/stream.h"
#include "backend/token_drawer.h"

namespace tacit::cuda {

inline constexpr int64_t kMostVocabulary = int64_t{1} << 20;

struct Drawing {
  Rows logits;
  const Draw* draws = nullptr;
  TokenId* tokens = nullptr;       // for the next step
  TokenId* host_tokens = nullptr;  // the same again
};

void draw_tokens(Stream& stream, const Drawing& drawing);

// The best token of some of a row's logits. It is two floats, which the ranks can gather.
struct Candidate {
  float logit = 0;  // NaN if any of them is not finite
  float token = 0;
};

// Cuts each row of a rank's logits into `parts`, and finds the best of each.
struct Nomination {
  Rows logits;
  int32_t first_token = 0;
  int32_t parts = 1;
  Candidate* candidates = nullptr;  // [parts][rows]
};

void nominate_tokens(Stream& stream, const Nomination& job);

// Gives each row the token that a greedy draw from all its logits would.
struct Election {
  const Candidate* candidates = nullptr;  // [parts][rows], in the order of their tokens
  int32_t parts = 1;
  int32_t rows = 0;
  TokenId* tokens = nullptr;
};

void elect_tokens(Stream& stream, const Election& job);

}  // namespace tacit::cuda
