#include "runtime/capacity.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"

namespace tacit {
namespace {

// A row of logits can be 600 kB, so a step has few more than it has sequences. With fewer than
// this, scoring a prompt would be slow.
constexpr int64_t kLeastOutputRows = 64;

int64_t fixed_bytes(const ModelFootprint& model) {
  return model.working_bytes + model.weight_bytes -
         model.movable_weight_bytes.value_or(model.weight_bytes);
}

// Of the longest request, in whole pages.
int64_t context_slots(const CapacityOptions& options, const ModelFootprint& model) {
  return round_up(options.max_model_len.value_or(model.context_length), kPageSlots);
}

// Nothing else wants a GPU's memory, so the cache may have nearly all that the weights leave. If
// that is too little to be of use, experts make room for one context, in up to half of what they
// share.
int64_t affordable_gpu_tokens(const CapacityOptions& options, const ModelFootprint& model,
                              int64_t available_bytes) {
  constexpr int64_t kUsefulTokens = 32768;
  const int64_t shared_bytes = available_bytes - fixed_bytes(model);
  const int64_t left_bytes = shared_bytes - model.movable_weight_bytes.value_or(0);
  const int64_t left_tokens = left_bytes / 20 * 19 / model.cache_bytes_per_slot;
  const int64_t length = context_slots(options, model);
  if (left_tokens >= std::min(length, kUsefulTokens)) return left_tokens;
  return std::max(left_tokens, std::min(shared_bytes / 2 / model.cache_bytes_per_slot, length));
}

// Three quarters of what the weights leave. Weights that do not fit are read from their mapped
// files, and then the cache still gets a sixteenth of the memory.
int64_t affordable_tokens(const ModelFootprint& model, int64_t available_bytes) {
  const int64_t free_bytes = available_bytes - model.working_bytes;
  return std::max((free_bytes - model.weight_bytes) / 4 * 3, free_bytes / 16) /
         model.cache_bytes_per_slot;
}

// Cached prefixes fill any pool in the end, so a small model must not get a large one. It always
// gets one whole context.
int64_t proportionate_tokens(const CapacityOptions& options, const ModelFootprint& model) {
  constexpr int64_t kLeastBytes = 32 << 20;
  constexpr int64_t kLeastContexts = 16;
  const int64_t length = context_slots(options, model);
  const int64_t bytes = std::max(4 * model.weight_bytes * model.ranks, kLeastBytes);
  return std::clamp(bytes / model.cache_bytes_per_slot, length,
                    std::max(options.max_num_seqs, kLeastContexts) * length);
}

int64_t plan_cache_tokens(const CapacityOptions& options, const ModelFootprint& model,
                          int64_t available_bytes) {
  if (options.kv_cache_tokens) return *options.kv_cache_tokens;
  const int64_t affordable = model.movable_weight_bytes
                                 ? affordable_gpu_tokens(options, model, available_bytes)
                                 : affordable_tokens(model, available_bytes);
  const int64_t tokens =
      std::min({proportionate_tokens(options, model), affordable, kMaxCacheTokens});
  return std::max(tokens / kPageSlots * kPageSlots, options.max_model_len.value_or(kPageSlots));
}

void require_memory(const CapacityOptions& options, const ModelFootprint& model, int64_t tokens,
                    int64_t available_bytes) {
  const int64_t cache_bytes = round_up(tokens, kPageSlots) * model.cache_bytes_per_slot;
  if (cache_bytes + fixed_bytes(model) <= available_bytes) return;
  if (const int64_t weight_bytes = fixed_bytes(model) - model.working_bytes; weight_bytes > 0) {
    fail(
        "not enough GPU memory: {} are free. The weights that must be on the GPU take {}, a cache "
        "of {} tokens {}, and working memory {}: lower --kv-cache-tokens, --max-model-len or "
        "--max-num-batched-tokens, or use --device cpu",
        format_bytes(available_bytes), format_bytes(weight_bytes), tokens,
        format_bytes(cache_bytes), format_bytes(model.working_bytes));
  }
  const char* cache_flag = options.kv_cache_tokens ? "--kv-cache-tokens" : "--max-model-len";
  fail(
      "not enough memory: the plan needs {} bytes, and {} are free. A cache of {} tokens takes {}, "
      "and working memory {}: lower {}",
      cache_bytes + model.working_bytes, available_bytes, tokens, format_bytes(cache_bytes),
      format_bytes(model.working_bytes),
      cache_bytes > model.working_bytes ? cache_flag : "--max-num-batched-tokens");
}

}  // namespace

StepLimits plan_step_limits(const CapacityOptions& options) {
  const int64_t rows = options.max_num_batched_tokens.value_or(kDefaultBatchedTokens);
  return {.rows = rows,
          .output_rows = std::min(rows, std::max(options.max_num_seqs, kLeastOutputRows))};
}

EngineLimits plan_engine_limits(const CapacityOptions& options, const ModelFootprint& model,
                                int64_t available_bytes) {
  if (options.max_model_len > model.context_length) {
    fail("--max-model-len {} is more than the model's context of {} tokens", *options.max_model_len,
         model.context_length);
  }
  const int64_t tokens = plan_cache_tokens(options, model, available_bytes);
  if (options.max_model_len > tokens) {
    fail("--max-model-len {} does not fit --kv-cache-tokens {}", *options.max_model_len, tokens);
  }
  require_memory(options, model, tokens, available_bytes);
  if (!options.max_model_len && tokens < model.context_length) {
    log::warning("the cache holds {} tokens, so requests are limited to that, not the model's {}",
                 tokens, model.context_length);
  }
  const StepLimits step = plan_step_limits(options);
  return {.scheduler = {.pages = pages_for(tokens),
                        .sequences = std::min(options.max_num_seqs, step.rows),
                        .rows = step.rows,
                        .output_rows = step.output_rows},
          .max_model_len = options.max_model_len.value_or(std::min(model.context_length, tokens)),
          .vocabulary = model.vocabulary};
}

}  // namespace tacit
