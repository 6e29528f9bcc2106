#pragma once

#include <memory>
#include <string>

#include "checkpoint/checkpoint.h"
#include "cli/engine_options.h"
#include "engine/engine.h"
#include "models/runner.h"

// From a model's name to a running engine, for every command that needs one.
namespace tacit {

// A model whose files have been checked and whose memory has been planned. The weights are not
// loaded, so a command can still refuse cheaply.
struct PreparedModel {
  Checkpoint checkpoint;
  std::string backend_description;
  std::unique_ptr<ModelRunner> runner;
  EngineLimits limits;
  EnginePolicy policy;
  std::unique_ptr<BlockStore> store;  // null without a disk tier
  Drafters drafters;
};

// Downloads the model if need be.
PreparedModel prepare_model(const EngineOptions& options);

// Reads the weights, showing progress.
void load_weights(ModelRunner& runner, int64_t cache_pages);

// Loads the weights, and starts the engine's thread.
std::unique_ptr<Engine> start_engine(PreparedModel model);

}  // namespace tacit
