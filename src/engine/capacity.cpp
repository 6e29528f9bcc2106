#include "engine/capacity.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"

namespace tacit {
namespace {

// A row of logits can be 600 kB, so a step has few more than it has sequences. With fewer than
// this, scoring a prompt would be slow.
constexpr int64_t kLeastOutputRows = 64;

// Three quarters of what the weights leave. Weights that do not fit are read from their mapped
// files, and then the cache still gets a sixteenth of the memory.
int64_t default_cache_bytes(int64_t weight_bytes, int64_t available_bytes) {
  return std::max((available_bytes - weight_bytes) / 4 * 3, available_bytes / 16);
}

int64_t plan_cache_tokens(const CapacityOptions& options, const ModelFootprint& model,
                          int64_t available_bytes) {
  if (options.kv_cache_tokens) return *options.kv_cache_tokens;
  const int64_t length = options.max_model_len.value_or(model.context_length);
  const int64_t useful = options.max_num_seqs * round_up(length, kPageSlots);
  const int64_t affordable =
      default_cache_bytes(model.weight_bytes, available_bytes) / model.cache_bytes_per_slot;
  const int64_t tokens = std::min({useful, affordable / kPageSlots * kPageSlots, kMaxCacheTokens});
  return std::max(tokens, options.max_model_len.value_or(kPageSlots));
}

}  // namespace

StepLimits plan_step_limits(const CapacityOptions& options) {
  const int64_t rows = options.max_num_batched_tokens;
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
  const int64_t bytes = round_up(tokens, kPageSlots) * model.cache_bytes_per_slot;
  if (bytes > available_bytes) {
    fail("a cache of {} tokens needs {} bytes, and {} are free: lower {}", tokens, bytes,
         available_bytes, options.kv_cache_tokens ? "--kv-cache-tokens" : "--max-model-len");
  }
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
