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

}  // namespace tacit::cuda
