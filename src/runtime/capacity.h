#pragma once

#include <cstdint>
#include <optional>

#include "engine/engine.h"
#include "models/runner.h"

// From what the user asked for and what the machine has, to the engine's limits.
namespace tacit {

// Slots are numbered in 32 bits.
inline constexpr int64_t kMaxCacheTokens = int64_t{1} << 30;

inline constexpr int64_t kDefaultBatchedTokens = 512;

// The names and meanings are those of the flags.
struct CapacityOptions {
  std::optional<int64_t> kv_cache_tokens;
  std::optional<int64_t> max_model_len;
  int64_t max_num_seqs = 128;
  std::optional<int64_t> max_num_batched_tokens;
};

struct ModelFootprint {
  int64_t context_length = 0;
  int64_t vocabulary = 0;
  int64_t weight_bytes = 0;
  int64_t cache_bytes_per_slot = 0;
  int64_t working_bytes = 0;  // activations, scratch and buffers

  // Only for a GPU, which must hold the other weights: those that can run on the CPU instead.
  std::optional<int64_t> movable_weight_bytes;

  int64_t ranks = 1;  // the sizes above are those of one
};

StepLimits plan_step_limits(const CapacityOptions& options);

// Fills in what the options leave open. Throws an Error if what they ask for cannot be had.
EngineLimits plan_engine_limits(const CapacityOptions& options, const ModelFootprint& model,
                                int64_t available_bytes);

}  // namespace tacit
