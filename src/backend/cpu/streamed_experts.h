#pragma once

#include "backend/cpu/expert_cache.h"
#include "backend/cpu/feed_forward.h"

namespace tacit::cpu {

// Runs both stages of `experts`, which is prepared, on a layer that `cache` has begun. Experts are
// multiplied as they arrive, and resident ones meanwhile. The results are added in the order of the
// experts, so they have the same bits as if all were resident.
void run_streamed_experts(ThreadTeam& team, ExpertCache& cache, FeedForward& experts, Rows sum,
                          std::span<double> exact);

}  // namespace tacit::cpu
