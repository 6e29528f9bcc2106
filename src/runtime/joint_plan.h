#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "ranks/mirrored_engine.h"
#include "runtime/planned_model.h"

namespace tacit {

// What a rank's plan comes to.
struct RankSummary {
  int64_t weight_bytes = 0;
  int64_t expert_bytes = 0;
  int64_t file_bytes = 0;  // of weights that are not resident, where that costs speed
  int64_t offloaded_experts = 0;
  ranks::SlotPart slot;
  int64_t state_bytes = 0;
  int64_t step_rows = 0;
  bool splits_cache = false;
  bool splits_rows = false;
  bool overlaps = false;
  bool on_gpu = false;
  bool has_draft_model = false;
};

struct JointPlan {
  Checkpoint checkpoint;
  PlannedModel own;  // with limits that every rank can meet
  std::vector<RankSummary> ranks;
};

// Downloads the model if need be, once on each host, plans this rank's share of it, and tells the
// back end where its weights go. All ranks call it together. Where a flag leaves a choice, they
// take the most that all can have. Throws an Error on a rank whose model, flags or arithmetic are
// not rank 0's.
JointPlan plan_jointly(const EngineOptions& options);

}  // namespace tacit
