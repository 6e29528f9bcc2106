#include "runtime/advice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"

namespace tacit {
namespace {

// What a user would want of a plan.
struct Outcome {
  int64_t context = 0;
  int64_t file_bytes = 0;  // where that costs speed
};

Outcome outcome_of(const Plan& plan) {
  return {plan.limits.max_model_len, plan.streams_weights ? plan.files.bytes : 0};
}

struct Attempt {
  Remedy remedy;
  std::function<void(PlanOptions&)> apply;
};

std::vector<Attempt> attempts_for(const PlanOptions& options, const ModelConfig& config,
                                  bool on_gpu) {
  const EngineOptions& engine = options.engine;
  std::vector<Attempt> attempts;
  if (!engine.capacity.max_model_len && !engine.capacity.kv_cache_tokens) {
    const int64_t length = config.context_length;
    attempts.push_back({{{"--max-model-len", std::to_string(length)}},
                        [=](PlanOptions& next) { next.engine.capacity.max_model_len = length; }});
    attempts.push_back(
        {{{"--kv-cache-tokens", std::to_string(kUsefulTokens)}},
         [](PlanOptions& next) { next.engine.capacity.kv_cache_tokens = kUsefulTokens; }});
  }
  attempts.push_back({{{"--max-num-batched-tokens", "512"}}, [](PlanOptions& next) {
                        next.engine.capacity.max_num_batched_tokens = 512;
                      }});
  if (on_gpu && engine.tensor_parallel_size > 1 && engine.row_splitting == RowSplitting::kAuto) {
    attempts.push_back({{{"--prefill-context-parallel", "off"}},
                        [](PlanOptions& next) { next.engine.row_splitting = RowSplitting::kOff; }});
  }
  if (on_gpu) {
    attempts.push_back({{{"--device", "cpu"}}, [](PlanOptions& next) {
                          next.engine.device = Device::kCpu;
                          next.machine = {.memory_bytes = next.machine.memory_bytes};
                        }});
  }
  attempts.push_back({{.flags = {"--kv-cache-dtype", "fp8"}, .is_lossy = true},
                      [](PlanOptions& next) { next.engine.backend.cache_type = CacheType::kFp8; }});
  for (const WeightType type : {WeightType::kQ8_0, WeightType::kQ5_K}) {
    attempts.push_back(
        {{.flags = {"--dense-weights", std::string(block_layout(type).name)}, .is_lossy = true},
         [=](PlanOptions& next) { next.engine.backend.dense_weights = type; }});
  }
  return attempts;
}

// Gains of under a tenth are not worth a flag.
bool helps(Outcome after, std::optional<Outcome> before) {
  return !before || after.context > before->context + before->context / 10 ||
         after.file_bytes < before->file_bytes - before->file_bytes / 10;
}

std::string describe(const PlannedModel& model) {
  std::vector<std::string> parts{
      fmt::format("a context of {} tokens", model.plan.limits.max_model_len)};
  if (const int64_t experts = model.offloaded_experts(); experts > 0) {
    parts.push_back(fmt::format("{} experts on the CPU", experts));
  }
  if (model.plan.streams_weights) {
    parts.push_back(format_bytes(model.plan.files.bytes) + " left in the files");
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace

std::vector<Remedy> find_remedies(const PlanOptions& options, const Checkpoint& checkpoint,
                                  const PlannedModel* model) {
  const CapacityOptions& capacity = options.engine.capacity;
  std::optional<Outcome> before;
  std::vector<Remedy> remedies;
  if (model != nullptr) {
    before = outcome_of(model->plan);
    const bool is_short = !capacity.max_model_len && !capacity.kv_cache_tokens &&
                          before->context < model->manifest.context_length;
    if (!is_short && before->file_bytes == 0) return {};
  }
  log::speak_as("", log::Level::kError);  // of plans that will not be carried out
  const bool on_gpu = model != nullptr ? model->on_gpu() : options.engine.device != Device::kCpu;
  for (auto& [remedy, apply] : attempts_for(options, checkpoint.config(), on_gpu)) {
    PlanOptions next = options;
    apply(next);
    try {
      const PlannedModel planned = make_forecast(next, checkpoint);
      if (!helps(outcome_of(planned.plan), before)) continue;
      remedy.effect = describe(planned);
      remedies.push_back(std::move(remedy));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then it is no remedy
    }
  }
  if (before && before->file_bytes > 0) {
    remedies.push_back(
        {.effect = fmt::format("{} more RAM, or a file that is so much smaller",
                               format_bytes(before->file_bytes * model->manifest.ranks))});
  }
  return remedies;
}

}  // namespace tacit
