#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "runtime/planning.h"

namespace tacit {

// What a rank's plan comes to.
struct RankSummary {
  int64_t weight_bytes = 0;
  int64_t slot_bytes = 0;  // as exported
  int64_t pages = 0;
  int64_t max_model_len = 0;
  int64_t step_rows = 0;
  bool on_gpu = false;
  bool has_draft_model = false;
};

struct JointPlan {
  Checkpoint checkpoint;
  Plan own;  // with limits that every rank can meet
  std::vector<RankSummary> ranks;
};

// Downloads the model if need be, once on each host, and plans this rank's share of it. All ranks
// call it together. Where a flag leaves a choice, they take the most that all can have. Throws an
// Error on a rank whose model, flags or arithmetic are not rank 0's.
JointPlan plan_jointly(const EngineOptions& options);

}  // namespace tacit
