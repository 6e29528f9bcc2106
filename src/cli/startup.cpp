#include "cli/startup.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/system_memory.h"
#include "checkpoint/hub/hub.h"
#include "cli/drafting.h"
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

// A model on a back end, and how the memory there is shared out.
struct Plan {
  std::unique_ptr<ModelRunner> runner;
  Drafting drafting;
  ModelFootprint footprint;
  int64_t available_bytes = 0;
};

Plan declare_model(const Checkpoint& checkpoint, const EngineOptions& options, Device device,
                   const CapacityOptions& capacity, OptionalMtp optional_mtp) {
  const ModelConfig& config = checkpoint.config();
  const StepLimits step = plan_step_limits(capacity);
  BackendOptions backend_options = options.backend;
  backend_options.step_rows = step.rows;
  backend_options.longest_context = capacity.max_model_len.value_or(config.context_length);
  auto runner =
      std::make_unique<ModelRunner>(checkpoint, create_backend(device, backend_options), step);
  Drafting drafting = prepare_drafting(options.speculative, optional_mtp,
                                       options.kv_cache_dir.has_value(), checkpoint, *runner);

  ModelFootprint footprint{.context_length = config.context_length,
                           .vocabulary = config.vocabulary,
                           .weight_bytes = runner->weight_bytes(),
                           .cache_bytes_per_slot = runner->cache_bytes_per_slot(),
                           .working_bytes = runner->backend().working_bytes(step.rows)};
  if (const std::optional memory = runner->backend().device_memory()) {
    footprint.cache_bytes_per_slot = memory->slot_bytes;
    footprint.movable_weight_bytes = memory->movable_weight_bytes;
    return {std::move(runner), std::move(drafting), footprint, memory->free_bytes};
  }
  if (options.kv_cache_dir) footprint.working_bytes += FileWriter::kBufferBytes;
  return {std::move(runner), std::move(drafting), footprint, available_memory_bytes()};
}

// A GPU needs large steps to be busy. Where experts are streamed through it, each step pays for all
// of them, so steps are as large as a few gigabytes of working memory allow.
int64_t gpu_batched_tokens(const Checkpoint& checkpoint, const EngineOptions& options,
                           OptionalMtp optional_mtp) {
  const Plan trial = declare_model(checkpoint, options, Device::kCuda, {}, optional_mtp);
  if (trial.footprint.weight_bytes < trial.available_bytes) return 2048;
  return trial.available_bytes < 40'000'000'000 ? 4096 : 8192;
}

std::pair<Plan, EngineLimits> plan_with(OptionalMtp optional_mtp, Device device,
                                        const Checkpoint& checkpoint,
                                        const EngineOptions& options) {
  CapacityOptions capacity = options.capacity;
  if (device == Device::kCuda && !capacity.max_num_batched_tokens) {
    capacity.max_num_batched_tokens = gpu_batched_tokens(checkpoint, options, optional_mtp);
  }
  Plan plan = declare_model(checkpoint, options, device, capacity, optional_mtp);
  const EngineLimits limits = plan_engine_limits(capacity, plan.footprint, plan.available_bytes);
  return {std::move(plan), limits};
}

// A model must not be refused, or sent to the CPU, for the sake of a layer that nobody asked for.
std::pair<Plan, EngineLimits> plan_on(Device device, const Checkpoint& checkpoint,
                                      const EngineOptions& options) {
  try {
    return plan_with(OptionalMtp::kTake, device, checkpoint, options);
  } catch (const Error& error) {
    if (options.speculative != "auto") throw;
    auto planned = plan_with(OptionalMtp::kLeave, device, checkpoint, options);
    log::warning("leaving out the MTP layer, since with it: {}", error.what());
    return planned;
  }
}

std::pair<Plan, EngineLimits> plan_anywhere(Device device, const Checkpoint& checkpoint,
                                            const EngineOptions& options) {
  if (device == Device::kCuda && options.device == Device::kAuto) {
    try {
      return plan_on(device, checkpoint, options);
    } catch (const Error& error) {
      log::warning("running on the CPU, as the GPU cannot be used: {}", error.what());
    }
    device = Device::kCpu;
  }
  return plan_on(device, checkpoint, options);
}

}  // namespace

PreparedModel prepare_model(const EngineOptions& options) {
  const Device device = choose_device(options.device, options.backend);
  Checkpoint checkpoint = Checkpoint::open(resolve_model(options.model));
  auto [plan, limits] = plan_anywhere(device, checkpoint, options);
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
