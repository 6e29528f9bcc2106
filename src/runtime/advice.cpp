#include "runtime/advice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <optional>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/quiet_log.h"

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
  PlanOptions options;  // with its flags
};

std::string word_for(int64_t number) {
  return std::to_string(number);
}
std::string word_for(WeightType type) {
  return std::string(block_layout(type).name);
}
std::string word_for(CacheType type) {
  return type == CacheType::kFp8 ? "fp8" : "auto";
}
std::string word_for(Device device) {
  return device == Device::kCpu ? "cpu" : "cuda";
}
std::string word_for(RowSplitting splitting) {
  return splitting == RowSplitting::kOff ? "off" : "auto";
}

std::vector<Attempt> attempts_for(const PlanOptions& options, const ModelConfig& config,
                                  bool on_gpu) {
  std::vector<Attempt> attempts;
  PlanOptions next = options;
  CapacityOptions& capacity = next.engine.capacity;
  BackendOptions& backend = next.engine.backend;
  const auto attempt = [&](const char* flag, auto& setting, auto value) -> Attempt& {
    setting = value;
    return attempts.emplace_back(Attempt{{{flag, word_for(value)}}, std::exchange(next, options)});
  };
  if (!capacity.max_model_len && !capacity.kv_cache_tokens) {
    attempt("--max-model-len", capacity.max_model_len, config.context_length);
    attempt("--kv-cache-tokens", capacity.kv_cache_tokens, kUsefulTokens);
  }
  attempt("--max-num-batched-tokens", capacity.max_num_batched_tokens, 512);
  if (on_gpu && next.engine.tensor_parallel_size > 1 &&
      next.engine.row_splitting != RowSplitting::kOff) {
    attempt("--prefill-context-parallel", next.engine.row_splitting, RowSplitting::kOff);
  }
  if (on_gpu) {
    next.machine = {.memory_bytes = next.machine.memory_bytes};  // no card is described
    attempt("--device", next.engine.device, Device::kCpu);
  }
  attempt("--kv-cache-dtype", backend.cache_type, CacheType::kFp8).remedy.is_lossy = true;
  for (const WeightType type : {WeightType::kQ8_0, WeightType::kQ5_K}) {
    attempt("--dense-weights", backend.dense_weights, type).remedy.is_lossy = true;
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
  const log::Quiet quiet;  // about plans that will not be carried out
  const bool on_gpu = model != nullptr ? model->on_gpu() : options.engine.device != Device::kCpu;
  for (auto& [remedy, next] : attempts_for(options, checkpoint.config(), on_gpu)) {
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
