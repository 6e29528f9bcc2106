#pragma once

#include <cstdint>
#include <vector>

#include "backend/residency.h"

namespace tacit {

// How much a model's routed experts have been used since the start. A token counts once for each
// expert that it goes to. Draft models are left out.
struct ExpertLoad {
  std::vector<int64_t> layers;  // the numbers of those that have routed experts
  int64_t experts = 0;          // in each
  std::vector<int64_t> tokens;  // [layers][experts]

  ExpertCaches caches;  // of this rank

  // The rest is for ranks that hold whole experts, and otherwise empty or zero.
  std::vector<int64_t> rank_tokens;
  double imbalance = 0;  // of recent tokens: each layer's busiest rank, summed, over the mean rank
  int64_t moves = 0;     // experts that balancing has copied or moved to a rank
};

}  // namespace tacit
