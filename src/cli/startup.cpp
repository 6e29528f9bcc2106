#include "cli/startup.h"

#include <utility>

#include "base/log.h"
#include "base/progress.h"
#include "checkpoint/hub/hub.h"
#include "cli/planning.h"
#include "engine/model_executor.h"

namespace tacit {
namespace {

std::unique_ptr<BlockStore> open_store(const EngineOptions& options, const Checkpoint& checkpoint,
                                       const Backend& backend, const Drafting& drafting) {
  if (!options.kv_cache_dir) return nullptr;
  const std::string identity =
      fmt::format("{} {}{}", checkpoint.fingerprint(), backend.cache_signature(),
                  drafting.disk_identity_suffix);
  auto store = std::make_unique<BlockStore>(*options.kv_cache_dir, options.kv_cache_dir_bytes,
                                            identity, drafting.disk_slot_bytes);
  log::info("disk cache: {} ({} used of {})", options.kv_cache_dir->string(),
            format_bytes(store->bytes()), format_bytes(options.kv_cache_dir_bytes));
  return store;
}

}  // namespace

PreparedModel prepare_model(const EngineOptions& options) {
  const Device device = choose_device(options.device, options.backend);
  Checkpoint checkpoint = Checkpoint::open(resolve_model(options.model));
  Plan plan = plan_model(checkpoint, options, device);
  const EngineLimits limits = plan.limits;
  const Backend& backend = plan.runner->backend();

  const ModelConfig& config = checkpoint.config();
  log::info("model: {} ({}, {} layers, {} of weights)", options.model, config.architecture,
            config.layers, format_bytes(plan.footprint.weight_bytes));
  log::info("back end: {}", backend.description());
  if (!plan.drafting.drafters.empty()) log::info("speculation: {}", plan.drafting.description);
  const int64_t slots = limits.scheduler.pages * kPageSlots;
  log::info("cache: {} tokens ({}{}), at most {} for a request", slots,
            format_bytes(slots * plan.footprint.cache_bytes_per_slot),
            backend.device_memory() ? "" : ", taken as it is used", limits.max_model_len);
  std::unique_ptr<BlockStore> store = open_store(options, checkpoint, backend, plan.drafting);
  EnginePolicy policy = options.policy;
  policy.speculation.always = plan.drafting.always;
  return {std::move(checkpoint),
          backend.description(),
          std::move(plan.runner),
          limits,
          policy,
          std::move(store),
          std::move(plan.drafting.drafters)};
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
                                  std::move(model.store), std::move(model.drafters));
}

}  // namespace tacit
