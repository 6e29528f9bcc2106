#include "runtime/planned_model.h"

#include <utility>
#include <vector>

#include "backend/cuda/create.h"
#include "backend/dry_backend.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"
#include "base/system_memory.h"
#include "models/split_rows.h"

namespace tacit {
namespace {

// On the card: a CUDA graph for each length of chain and each of up to a dozen batch sizes, and the
// page tables of a step. An H100 took 21 MB for a graph of GLM-5's 1,300 matrices.
int64_t chained_step_bytes(const Manifest& manifest, int64_t chain_lengths, int64_t context) {
  constexpr int64_t kBatchSizes = 12;
  constexpr int64_t kGraphBytesPerMatrix = 16 << 10;
  constexpr int64_t kMostRows = 256;
  if (chain_lengths == 0) return 0;
  const int64_t matrices =
      std::ssize(manifest.others) + kStacksInExpertLayer * std::ssize(manifest.expert_layers);
  return chain_lengths * kBatchSizes * matrices * kGraphBytesPerMatrix +
         kMostRows * divide_up(context, kPageSlots) * int64_t{sizeof(int32_t)};
}

// All but the plan.
PlannedModel declare_model(const Checkpoint& checkpoint, const EngineOptions& options,
                           Device device, const CapacityOptions& capacity,
                           OptionalMtp optional_mtp) {
  const ModelConfig& config = checkpoint.config();
  BackendOptions backend = options.backend;
  backend.longest_context = capacity.max_model_len.value_or(config.context_length);
  if (config.compressed_attention) backend.cache_type = CacheType::kAuto;
  const SupposedMemory& supposed = options.supposed;

  PlannedModel model;
  model.runner = std::make_unique<ModelRunner>(checkpoint,
                                               supposed.gpu_bytes
                                                   ? create_dry_backend(backend, supposed.gpu_bytes)
                                                   : create_backend(device, backend),
                                               plan_step_limits(capacity));
  model.drafting = prepare_drafting(options.speculative, options.policy.speculation, optional_mtp,
                                    checkpoint, *model.runner);
  model.manifest = take_manifest(*model.runner, config, backend.deterministic,
                                 options.kv_cache_dir ? FileWriter::kBufferBytes : 0);
  model.memory.ram_bytes = supposed.host_bytes.value_or(available_memory_bytes());
  if (const std::optional card = model.runner->backend().device_memory()) {
    model.manifest.working_bytes +=
        chained_step_bytes(model.manifest, model.drafting.chain_lengths, *backend.longest_context);
    model.memory.card_bytes = static_cast<int64_t>(options.gpu_memory_utilization *
                                                   static_cast<double>(card->free_bytes));
  }
  return model;
}

// Unless the user says otherwise, a CPU's bits and a deterministic GPU's do not depend on the step.
bool may_split_rows(const PlannedModel& model, const ModelConfig& config,
                    const EngineOptions& options) {
  if (options.row_splitting == RowSplitting::kOff || model.manifest.ranks == 1 ||
      model.manifest.step.rows < kLeastSplitRows || !can_split_rows(config)) {
    return false;
  }
  return options.row_splitting == RowSplitting::kOn ||
         (model.on_gpu() && !options.backend.deterministic && model.offloaded_experts() == 0);
}

// A CPU has no second stream, and offloaded experts would cross the bus for each micro-batch.
bool gains_by_overlap(const PlannedModel& model) {
  return model.on_gpu() && model.offloaded_experts() == 0;
}

// The steps to try with the whole attention weights, the best first.
std::vector<int64_t> split_step_rows(const PlannedModel& plain, const EngineOptions& options) {
  std::vector<int64_t> choices;
  if (gains_by_overlap(plain) && !options.capacity.max_num_batched_tokens) {
    for (const int64_t rows : kOverlappedStepRows) {
      if (rows >= options.least_overlapped_rows) choices.push_back(rows);
    }
  }
  choices.push_back(plain.manifest.step.rows);
  return choices;
}

// Each declaration goes before the next is made, as it holds some of a card's memory.
PlannedModel plan_with(OptionalMtp optional_mtp, Device device, const Checkpoint& checkpoint,
                       EngineOptions options) {
  CapacityOptions capacity = options.capacity;
  Parallelism& parallelism = options.backend.parallelism;
  std::optional<PlannedModel> model;
  const auto declare = [&](bool split) {
    model.reset();
    parallelism.least_split_rows = split ? std::optional(kLeastSplitRows) : std::nullopt;
    model = declare_model(checkpoint, options, device, capacity, optional_mtp);
  };
  const auto plan = [&] {
    model->plan = make_plan(model->manifest, options.capacity, model->memory);
  };
  const auto plan_split = [&] {
    parallelism.least_overlapped_rows = options.least_overlapped_rows;
    declare(true);
    plan();
    if (gains_by_overlap(*model) || !model->runner->overlaps_exchanges()) return;
    parallelism.least_overlapped_rows.reset();
    declare(true);
    plan();
  };

  declare(false);
  const int64_t rows = capacity.max_num_batched_tokens.value_or(
      plan_step_rows(model->manifest, capacity, model->memory));
  capacity.max_num_batched_tokens = rows;
  if (rows != model->manifest.step.rows) declare(false);
  plan();
  if (!may_split_rows(*model, checkpoint.config(), options)) return *std::move(model);

  const Plan plain = model->plan;
  for (const int64_t choice : split_step_rows(*model, options)) {
    const bool must_split = options.row_splitting == RowSplitting::kOn && choice == rows;
    capacity.max_num_batched_tokens = choice;
    try {
      plan_split();
      if (must_split || split_is_affordable(model->plan, plain)) return *std::move(model);
    } catch (const Error& error) {
      if (must_split)
        fail("the model fits only with --prefill-context-parallel off: {}", error.what());
    }
  }
  declare(false);
  plan();
  return *std::move(model);
}

// A model must not be refused, be sent to the CPU or have its KV cache in RAM for the sake of a
// layer that nobody asked for.
PlannedModel plan_on(Device device, const Checkpoint& checkpoint, const EngineOptions& options,
                     OptionalMtp optional_mtp) {
  const bool is_optional = options.speculative == "auto";
  try {
    PlannedModel model = plan_with(optional_mtp, device, checkpoint, options);
    if (!is_optional || !model.drafting.model || model.plan.pinned_cache_bytes == 0) return model;
  } catch (const Error& /*error*/) {
    if (!is_optional) throw;
  }
  PlannedModel model = plan_with(OptionalMtp::kLeave, device, checkpoint, options);
  log::warning("leaving out the MTP layer; --speculative mtp takes it, or says why it cannot");
  return model;
}

PlannedModel plan_on_cpu(const Checkpoint& checkpoint, EngineOptions options,
                         OptionalMtp optional_mtp) {
  options.supposed.gpu_bytes.reset();
  return plan_on(Device::kCpu, checkpoint, options, optional_mtp);
}

// A card that holds few of the experts must not cost a user the context that agents need.
bool card_cuts_context(const PlannedModel& model, const Checkpoint& checkpoint,
                       const EngineOptions& options) {
  const int64_t context = model.plan.limits.max_model_len;
  if (options.capacity.max_model_len || options.capacity.kv_cache_tokens ||
      context >= std::min(kUsefulTokens, model.manifest.context_length) ||
      model.plan.card.experts == model.manifest.experts()) {
    return false;
  }
  try {
    const Plan on_cpu = plan_on_cpu(checkpoint, options, OptionalMtp::kLeave).plan;
    return on_cpu.limits.max_model_len > context && !on_cpu.streams_weights;
  } catch (const Error&) {
    return false;
  }
}

Device device_of_all_ranks(const EngineOptions& options) {
  const Device device = choose_device(options.device, options.backend);
  if (device == Device::kCpu) return device;
  if (cuda::device_count() >= options.tensor_parallel_size || ranks_share_gpus()) {
    if (options.tensor_parallel_size > 1) cuda::require_nccl();
    return device;
  }
  if (options.device == Device::kCuda) {
    fail(
        "--device cuda needs a GPU for each rank: tacit plan --gpu plans for cards that are not "
        "here");
  }
  return Device::kCpu;
}

}  // namespace

PlannedModel plan_model(const Checkpoint& checkpoint, const EngineOptions& options, Device device,
                        OptionalMtp optional_mtp) {
  if (device == Device::kCuda && options.device == Device::kAuto) {
    try {
      PlannedModel model = plan_on(device, checkpoint, options, optional_mtp);
      if (!card_cuts_context(model, checkpoint, options)) return model;
      log::warning(
          "running on the CPU, as the GPU has room for a context of only {} tokens; --device cuda "
          "uses it all the same",
          model.plan.limits.max_model_len);
    } catch (const Error& error) {
      if (options.supposed.gpu_bytes) throw;  // whoever describes a card wants to know why not
      log::warning("running on the CPU, as the GPU cannot be used: {}", error.what());
    }
    return plan_on_cpu(checkpoint, options, optional_mtp);
  }
  return plan_on(device, checkpoint, options, optional_mtp);
}

PlannedModel preview_plan(const Checkpoint& checkpoint, EngineOptions options) {
  SupposedMemory& supposed = options.supposed;
  const Device device = supposed.gpu_bytes ? Device::kCuda : device_of_all_ranks(options);
  const int ranks = options.tensor_parallel_size;
  supposed.host_bytes = supposed.host_bytes.value_or(available_memory_bytes() / ranks);
  options.backend.parallelism.group = make_detached_rank(0, ranks);
  options.speculative = without_download(options.speculative);
  {
    PlannedModel model = plan_model(checkpoint, options, device);
    if (!may_choose_layout(options) || model.offloaded_experts() == 0) return model;
    EngineOptions last = options;
    last.backend.parallelism.group = make_detached_rank(ranks - 1, ranks);
    const Manifest least =
        declare_model(checkpoint, last, device, options.capacity,
                      model.drafting.model ? OptionalMtp::kTake : OptionalMtp::kLeave)
            .manifest;
    if (!splits_experts_unevenly(model.manifest.expert_card_bytes(), least.expert_card_bytes())) {
      return model;
    }
  }
  options.backend.parallelism.expert_parallel = true;
  return plan_model(checkpoint, options, device);
}

bool may_choose_layout(const EngineOptions& options) {
  return options.tensor_parallel_size > 1 && !options.backend.parallelism.expert_parallel &&
         !options.backend.deterministic;
}

void warn_of_unused_flags(const PlannedModel& model, const ModelConfig& config,
                          const EngineOptions& options) {
  if (config.compressed_attention && options.backend.cache_type == CacheType::kFp8) {
    log::warning("--kv-cache-dtype fp8 is not used: this model's cache is compressed already");
  }
  if (options.row_splitting == RowSplitting::kOn && !model.runner->splits_rows()) {
    log::warning(
        "--prefill-context-parallel is not used: it needs several ranks, steps of {} tokens, and "
        "MLA in every layer",
        kLeastSplitRows);
  }
}

}  // namespace tacit
