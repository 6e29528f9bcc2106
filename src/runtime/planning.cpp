#include "runtime/planning.h"

#include <algorithm>
#include <utility>

#include "backend/dry_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "base/system_memory.h"

namespace tacit {
namespace {

Plan declare_model(const Checkpoint& checkpoint, const EngineOptions& options, Device device,
                   const CapacityOptions& capacity, OptionalMtp optional_mtp) {
  const ModelConfig& config = checkpoint.config();
  const StepLimits step = plan_step_limits(capacity);
  BackendOptions backend_options = options.backend;
  backend_options.step_rows = step.rows;
  backend_options.longest_context = capacity.max_model_len.value_or(config.context_length);
  const SupposedMemory& supposed = options.supposed;
  auto runner = std::make_unique<ModelRunner>(
      checkpoint,
      supposed.gpu_bytes ? create_dry_backend(backend_options, supposed.gpu_bytes)
                         : create_backend(device, backend_options),
      step);
  Drafting drafting = prepare_drafting(options.speculative, optional_mtp, checkpoint, *runner);

  ModelFootprint footprint{.context_length = config.context_length,
                           .vocabulary = config.vocabulary,
                           .weight_bytes = runner->weight_bytes(),
                           .cache_bytes_per_slot = runner->cache_bytes_per_slot(),
                           .working_bytes = runner->backend().working_bytes(step.rows),
                           .ranks = backend_options.parallelism.ranks()};
  if (const std::optional memory = runner->backend().device_memory()) {
    footprint.cache_bytes_per_slot = memory->slot_bytes;
    footprint.movable_weight_bytes = memory->movable_weight_bytes;
    return {std::move(runner), std::move(drafting), footprint, memory->free_bytes};
  }
  if (options.kv_cache_dir) footprint.working_bytes += FileWriter::kBufferBytes;
  return {std::move(runner), std::move(drafting), footprint,
          supposed.host_bytes.value_or(available_memory_bytes())};
}

// A GPU needs large steps to be busy. Where experts are streamed through it, each step pays for all
// of them, so steps are as large as a few gigabytes of working memory allow.
int64_t gpu_batched_tokens(const Checkpoint& checkpoint, const EngineOptions& options,
                           OptionalMtp optional_mtp) {
  const Plan trial = declare_model(checkpoint, options, Device::kCuda, {}, optional_mtp);
  if (trial.footprint.weight_bytes < trial.available_bytes) return 2048;
  return trial.available_bytes < 40'000'000'000 ? 4096 : 8192;
}

Plan plan_with(OptionalMtp optional_mtp, Device device, const Checkpoint& checkpoint,
               const EngineOptions& options) {
  CapacityOptions capacity = options.capacity;
  if (device == Device::kCuda && !capacity.max_num_batched_tokens) {
    capacity.max_num_batched_tokens = gpu_batched_tokens(checkpoint, options, optional_mtp);
  }
  Plan plan = declare_model(checkpoint, options, device, capacity, optional_mtp);
  // A rank may have no key heads, and so no cache.
  plan.footprint.cache_bytes_per_slot = std::max<int64_t>(plan.footprint.cache_bytes_per_slot, 1);
  plan.limits = plan_engine_limits(capacity, plan.footprint, plan.available_bytes);
  return plan;
}

// A model must not be refused, or sent to the CPU, for the sake of a layer that nobody asked for.
Plan plan_on(Device device, const Checkpoint& checkpoint, const EngineOptions& options,
             OptionalMtp optional_mtp) {
  try {
    return plan_with(optional_mtp, device, checkpoint, options);
  } catch (const Error& error) {
    if (options.speculative != "auto") throw;
    Plan plan = plan_with(OptionalMtp::kLeave, device, checkpoint, options);
    log::warning("leaving out the MTP layer, since with it: {}", error.what());
    return plan;
  }
}

}  // namespace

Plan plan_model(const Checkpoint& checkpoint, const EngineOptions& options, Device device,
                OptionalMtp optional_mtp) {
  if (device == Device::kCuda && options.device == Device::kAuto) {
    try {
      return plan_on(device, checkpoint, options, optional_mtp);
    } catch (const Error& error) {
      log::warning("running on the CPU, as the GPU cannot be used: {}", error.what());
    }
    device = Device::kCpu;
  }
  return plan_on(device, checkpoint, options, optional_mtp);
}

}  // namespace tacit
