#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/safetensors/outline.h"
#include "runtime/estimate.h"
#include "runtime/planned_model.h"

// What `tacit plan` works out.
namespace tacit {

struct Card {
  bool operator==(const Card&) const = default;

  int64_t memory_bytes = 0;
  int64_t bytes_a_second = 0;
  double bf16_tflops = 0;  // dense, with float32 sums
};

// Where the machine differs from this one. The meanings are those of the flags, and 0 is
// one that was not given.
struct MachineDescription {
  Card card;
  int64_t gpu_memory_bytes = 0;
  int64_t gpu_bytes_a_second = 0;
  double gpu_tflops = 0;
  int64_t memory_bytes = 0;
  int64_t memory_bytes_a_second = 0;
  int64_t disk_bytes_a_second = 0;
  double all_reduce_microseconds = 25;
  int64_t link_bytes_a_second = 25'000'000'000;
};

struct PlanOptions {
  EngineOptions engine;
  AssumedTypes types;
  MachineDescription machine;
  int64_t depth = 0;
  int64_t streams = 16;
  double draft_acceptance = 0.79;  // which gives the 2.91 tokens a step reported for GLM-5.2
  bool json = false;
  std::vector<std::string> serve_flags;  // those that were given, and that `tacit serve` takes too
};

struct SpeedEstimate {
  double tokens_a_second() const { return kept * static_cast<double>(tokens) / time.total(); }

  std::string work;  // "decode" or "prefill"
  int64_t streams = 0;
  int64_t tokens = 0;  // in the step
  StepTime time;
  double kept = 1;  // the share of those that are not rejected drafts
};

// The model's files if they are here and no type is assumed, and otherwise its config alone, which
// is all that this downloads.
Checkpoint open_files_or_outline(const EngineOptions& options, const AssumedTypes& types);

struct ModelToPlan {
  Checkpoint checkpoint;
  bool has_weights = false;
};

// The same, but a hub GGUF that is not here is opened from its headers.
ModelToPlan open_to_plan(const PlanOptions& options);

// The plan of the rank that holds the most. Throws the Error that `tacit serve` would, if the model
// does not fit.
PlannedModel make_forecast(const PlanOptions& options, const Checkpoint& checkpoint);

struct Speeds {
  std::vector<SpeedEstimate> estimates;
  std::vector<SpeedEstimate> with_drafts;  // if a GPU runs chained steps of the MTP layer
  int32_t drafts = 0;                      // in each of their chains
  std::string why_none;
  double disk_bytes_a_second = 0;  // if any weights stay in their files
};

// Measures what the options do not say of the machine, in about a second.
Speeds estimate_speeds(const PlanOptions& options, const ModelToPlan& source,
                       const PlannedModel& model);

}  // namespace tacit
