#include "cli/startup.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/system_memory.h"
#include "checkpoint/hub/hub.h"
#include "engine/model_executor.h"

namespace tacit {
namespace {

std::unique_ptr<BlockStore> open_store(const EngineOptions& options, const Checkpoint& checkpoint,
                                       const Backend& backend) {
  if (!options.kv_cache_dir) return nullptr;
  const std::string identity =
      fmt::format("{} {}", checkpoint.fingerprint(), backend.cache_signature());
  auto store = std::make_unique<BlockStore>(*options.kv_cache_dir, options.kv_cache_dir_bytes,
                                            identity, backend.cache_bytes_per_slot());
  log::info("disk cache: {} ({} used of {})", options.kv_cache_dir->string(),
            format_bytes(store->bytes()), format_bytes(options.kv_cache_dir_bytes));
  return store;
}

}  // namespace

PreparedModel prepare_model(const EngineOptions& options) {
  if (options.device == Device::kCuda) {
    fail("--device cuda: this build has no CUDA back end; use --device cpu");
  }
  std::unique_ptr<Backend> backend = create_backend(options.backend);
  std::string description = backend->description();

  Checkpoint checkpoint = Checkpoint::open(resolve_model(options.model));
  auto runner = std::make_unique<ModelRunner>(checkpoint, std::move(backend),
                                              plan_step_limits(options.capacity));
  const ModelConfig& config = checkpoint.config();
  const int64_t working_bytes =
      runner->backend().working_bytes(options.capacity.max_num_batched_tokens) +
      (options.kv_cache_dir ? FileWriter::kBufferBytes : 0);
  const ModelFootprint footprint{.context_length = config.context_length,
                                 .vocabulary = config.vocabulary,
                                 .weight_bytes = runner->weight_bytes(),
                                 .cache_bytes_per_slot = runner->cache_bytes_per_slot(),
                                 .working_bytes = working_bytes};
  log::info("model: {} ({}, {} layers, {} of weights)", options.model, config.architecture,
            config.layers, format_bytes(footprint.weight_bytes));
  log::info("back end: {}", description);

  const EngineLimits limits =
      plan_engine_limits(options.capacity, footprint, available_memory_bytes());
  const int64_t slots = limits.scheduler.pages * kPageSlots;
  log::info("cache: {} tokens ({}, taken as it is used), at most {} for a request", slots,
            format_bytes(slots * footprint.cache_bytes_per_slot), limits.max_model_len);
  std::unique_ptr<BlockStore> store = open_store(options, checkpoint, runner->backend());
  return {std::move(checkpoint), std::move(description), std::move(runner), limits,
          options.policy,        std::move(store)};
}

void load_weights(ModelRunner& runner, int64_t cache_pages) {
  const int64_t total = runner.weight_bytes();
  Progress progress("loading weights", total);
  int64_t reported = 0;
  runner.load(cache_pages, [&](double fraction) {
    const auto done = static_cast<int64_t>(fraction * static_cast<double>(total));
    progress.advance(done - std::exchange(reported, done));
  });
}

std::unique_ptr<Engine> start_engine(PreparedModel model) {
  load_weights(*model.runner, model.limits.scheduler.pages);
  auto executor = std::make_unique<ModelExecutor>(std::move(model.runner), model.limits.vocabulary);
  return std::make_unique<Engine>(std::move(executor), model.limits, model.policy,
                                  std::move(model.store));
}

}  // namespace tacit
