#pragma once

#include <memory>

#include "runtime/drafting.h"
#include "runtime/engine_options.h"
#include "runtime/planner.h"

namespace tacit {

// A model that is declared on a back end but not loaded, with the planner's inputs and its plan.
struct PlannedModel {
  bool on_gpu() const { return memory.card_bytes.has_value(); }
  int64_t offloaded_experts() const {
    return on_gpu() ? manifest.experts() - plan.card.experts : 0;
  }

  std::unique_ptr<ModelRunner> runner;
  Drafting drafting;
  Manifest manifest;
  FreeMemory memory;
  Plan plan;
};

// `device` is what choose_device() gave. Under --device auto, the plan falls back to the CPU.
// Throws an Error that says which flag to change if the model does not fit. Reads no matrix.
PlannedModel plan_model(const Checkpoint& checkpoint, const EngineOptions& options, Device device,
                        OptionalMtp optional_mtp = OptionalMtp::kTake);

// What a server's rank 0 would plan, whose share is never the smaller. It starts no other rank and
// downloads nothing.
PlannedModel preview_plan(const Checkpoint& checkpoint, EngineOptions options);

// Tensor parallelism cuts each expert at whole blocks, so that six ranks may hold as much each as
// four would. Where that sends experts to the CPU, the ranks take whole experts instead.
bool may_choose_layout(const EngineOptions& options);
inline bool splits_experts_unevenly(int64_t most_bytes, int64_t least_bytes) {
  return most_bytes > least_bytes + least_bytes / 4;
}

// Of those that the user has given, but that this model or its plan cannot follow.
void warn_of_unused_flags(const PlannedModel& model, const ModelConfig& config,
                          const EngineOptions& options);

}  // namespace tacit
