#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/safetensors/outline.h"
#include "runtime/engine_options.h"
#include "runtime/estimate.h"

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
  double all_reduce_microseconds = 25;
  int64_t link_bytes_a_second = 25'000'000'000;
};

struct PlanOptions {
  EngineOptions engine;
  AssumedTypes types;
  MachineDescription machine;
  int64_t depth = 0;
  int64_t streams = 16;
  bool json = false;
};

struct SpeedEstimate {
  double tokens_a_second() const { return static_cast<double>(tokens) / time.total(); }

  std::string work;  // "decode" or "prefill"
  int64_t streams = 0;
  int64_t tokens = 0;  // in the step
  StepTime time;
};

// Bytes are those of the rank that holds the most.
struct Forecast {
  ModelConfig config;
  std::optional<Outline> outline;
  bool on_gpu = false;
  int ranks = 1;
  std::string speculation;

  int64_t available_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t host_expert_bytes = 0;  // of those, what a GPU leaves to the CPU
  int64_t unloaded_bytes = 0;     // of those, what would be read from the files at every use
  int64_t cache_bytes = 0;
  int64_t working_bytes = 0;
  int64_t cache_tokens = 0;
  int64_t max_model_len = 0;

  std::vector<SpeedEstimate> speeds;
  std::string why_no_speeds;
};

// Throws the Error that `tacit serve` would, if the model does not fit.
Forecast make_forecast(const PlanOptions& options);

}  // namespace tacit
