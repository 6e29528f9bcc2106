#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "engine/engine.h"
#include "runtime/manifest.h"

// The one place where memory is shared out. These functions look at nothing but their arguments.
namespace tacit {

// Slots are numbered in 32 bits.
inline constexpr int64_t kMaxCacheTokens = int64_t{1} << 30;

// A smaller KV pool holds too few requests and prefixes to be of much use.
inline constexpr int64_t kUsefulTokens = 32768;

// One sequence's own, and as many for snapshots.
inline constexpr int64_t kLeastStates = 2 * kStatesPerSequence;

// Ranks share out the rows of a step from so many on. By GLM-5's bytes on eight cards, what the
// wire saves pays for reading the whole attention weights from about 200.
inline constexpr int64_t kLeastSplitRows = 512;

// From so many on, such a step runs as two micro-batches. By the estimate for GLM-5 on eight cards,
// the wire that this hides pays for reading the weights twice.
inline constexpr int64_t kLeastOverlappedRows = 2048;

// The steps that GPUs prefer for that, the best first. Each micro-batch keeps the experts busy.
inline constexpr std::array<int64_t, 2> kOverlappedStepRows = {8192, 4096};

// The names and meanings are those of the flags.
struct CapacityOptions {
  std::optional<int64_t> kv_cache_tokens;
  std::optional<int64_t> max_model_len;
  int64_t max_num_seqs = 128;
  std::optional<int64_t> max_num_batched_tokens;
  std::optional<int64_t> recurrent_states;
};

// What one rank may take.
struct FreeMemory {
  int64_t device_bytes() const { return card_bytes.value_or(ram_bytes); }

  int64_t ram_bytes = 0;
  std::optional<int64_t> card_bytes;  // empty: the model runs on the CPU
};

// The most that every rank can have.
struct CommonLimits {
  int64_t pages = INT64_MAX;
  int64_t states = INT64_MAX;
  int64_t card_layers = INT64_MAX;  // counts only for Manifest::whole_layers
};

// The weights that one kind of memory holds.
struct Tier {
  bool operator==(const Tier&) const = default;

  int64_t bytes = 0;
  int64_t experts = 0;  // routed, over all layers
};

struct Plan {
  int64_t cache_tokens() const { return limits.scheduler.pages * kPageSlots; }

  EngineLimits limits;  // the KV pool and the step
  Residency residency;  // for the back end to carry out

  // What those two come to.
  int64_t cache_bytes = 0;
  int64_t pinned_cache_bytes = 0;  // of those, in RAM beside a GPU
  int64_t staging_bytes = 0;       // on the GPU, for a copy of one tensor of those
  int64_t state_bytes = 0;         // of the whole pool of recurrent states
  Tier card;
  Tier ram;
  Tier files;                    // read again whenever a step needs them
  int64_t mirrored_bytes = 0;    // in RAM beside `ram`: the experts of a card that caches them
  int64_t dense_file_bytes = 0;  // of `files`, what every step needs
  int64_t card_layers = 0;       // whose experts are all on the card

  // Whether `files` has more than a table, of which a step reads too few rows to be slowed.
  bool streams_weights = false;
};

StepLimits plan_step_limits(const CapacityOptions& options);

// The default of --max-num-batched-tokens. The manifest is that of plan_step_limits({}).
int64_t plan_step_rows(const Manifest& manifest, const CapacityOptions& options,
                       const FreeMemory& memory);

// Fills in what the options leave open. Throws an Error that says which flag to change if what they
// ask for cannot be had.
Plan make_plan(const Manifest& manifest, const CapacityOptions& options, const FreeMemory& memory,
               const CommonLimits& common = {});

// Whether the whole attention weights of `split` cost little enough, where `plain` has none.
bool split_is_affordable(const Plan& split, const Plan& plain);

// As in "20.1 GB on the GPU (310 experts), 402 GB in RAM (18890 experts)".
std::string describe_residency(const Plan& plan);

}  // namespace tacit
