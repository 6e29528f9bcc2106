#pragma once

#include <cstdint>
#include <memory>

#include "runtime/drafting.h"
#include "runtime/engine_options.h"

namespace tacit {

// A model that is declared on a back end but not loaded, and how the memory there is shared out.
struct Plan {
  std::unique_ptr<ModelRunner> runner;
  Drafting drafting;
  ModelFootprint footprint;
  int64_t available_bytes = 0;
  EngineLimits limits;
};

// `device` is what choose_device() gave. Under --device auto, the plan falls back to the CPU.
// Throws an Error that says which flag to change if the model does not fit. Reads no matrix.
Plan plan_model(const Checkpoint& checkpoint, const EngineOptions& options, Device device,
                OptionalMtp optional_mtp = OptionalMtp::kTake);

}  // namespace tacit
