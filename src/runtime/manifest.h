#pragma once

#include <cstdint>
#include <vector>

#include "backend/residency.h"
#include "checkpoint/model_config.h"
#include "models/runner.h"

namespace tacit {

// A KV tensor that a GPU can leave in RAM and read over the bus.
struct OffloadableKv {
  int64_t number = 0;  // in the order of declaration
  int64_t slot_bytes = 0;
  int64_t most_seen = INT64_MAX;  // of its slots, by one token
};

// What one rank's share of a model asks of the memory, with that of any draft model.
struct Manifest {
  int64_t context_length = 0;
  int64_t vocabulary = 0;
  int64_t ranks = 1;

  // In the form that the device keeps, if all were there.
  int64_t weight_bytes = 0;

  // In the order of a Residency's lists. An expert is its gate, up and down matrices together.
  std::vector<MatrixSize> expert_layers;
  std::vector<MatrixSize> others;

  // A card and a CPU round differently. So where experts move between ranks and must keep their
  // bits, a layer's experts are all on the cards or none is.
  bool whole_layers = false;
  bool card_may_cache = false;  // as Residency::card_caches_experts

  int64_t slot_bytes = 0;   // of one token in the KV cache, with any padding
  int64_t state_bytes = 0;  // of one sequence's recurrent state

  // Those of a model with sparse attention, in the order that they leave a GPU in: first the
  // latents, of which a token reads only the top-k, and then the indexer's keys.
  std::vector<OffloadableKv> offloadable_kv;

  int64_t sparsity = 1;           // a layer's routed experts, over those that a token uses
  int64_t read_buffer_bytes = 0;  // in RAM, if any experts stay in their files

  StepLimits step;
  int64_t working_bytes = 0;      // on the device: activations and scratch for such a step
  int64_t host_buffer_bytes = 0;  // in RAM, beside a GPU

  int64_t experts() const;
  int64_t expert_card_bytes() const;
  int64_t table_card_bytes() const;
};

// Of all that has been declared on the runner's back end. `buffer_bytes` is the RAM that the engine
// takes, whatever the device.
Manifest take_manifest(const ModelRunner& runner, const ModelConfig& config, bool deterministic,
                       int64_t buffer_bytes);

}  // namespace tacit
