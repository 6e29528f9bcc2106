#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "backend/create.h"
#include "checkpoint/safetensors/outline.h"
#include "engine/policy.h"
#include "runtime/device.h"
#include "runtime/planner.h"

namespace tacit {

namespace ranks {
class World;
}  // namespace ranks

// One rank's memory on a machine other than this one, to plan for.
struct SupposedMemory {
  std::optional<int64_t> host_bytes;
  std::optional<int64_t> gpu_bytes;
};

// Whether ranks share out the rows of a large step.
enum class RowSplitting { kAuto, kOn, kOff };

// As --prefill-context-parallel spells it.
constexpr const char* name_of(RowSplitting splitting) {
  if (splitting == RowSplitting::kAuto) return "auto";
  return splitting == RowSplitting::kOn ? "on" : "off";
}

// The flags of every command that runs a model.
struct EngineOptions {
  std::string model;
  std::string hf_overrides;  // a JSON object, or empty
  Device device = Device::kAuto;
  BackendOptions backend;
  CapacityOptions capacity;
  double gpu_memory_utilization = 1;  // of what is free on the card
  EnginePolicy policy;
  std::string speculative = "off";
  std::optional<std::filesystem::path> kv_cache_dir;
  int64_t kv_cache_dir_bytes = 32'000'000'000;
  int tensor_parallel_size = 1;
  RowSplitting row_splitting = RowSplitting::kAuto;
  int64_t least_overlapped_rows = kLeastOverlappedRows;
  int rank_timeout_seconds = 20;
  int master_port = 0;
  ranks::World* world = nullptr;  // from run_on_ranks(); null with one rank
  SupposedMemory supposed;

  // If set, `model` may be a config.json alone, which stands for random weights of these types.
  std::optional<AssumedTypes> outline_types;
};

}  // namespace tacit
