#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "engine/cache_memory.h"
#include "engine/generation.h"

namespace tacit {

// What to do with the logits of one output row.
struct OutputTask {
  std::span<const TokenId> history;  // the sequence, up to and including the row's own token
  int64_t prompt_size = 0;
  const SamplingParams* sampling = nullptr;
  std::optional<int> top_logprobs;
  std::optional<TokenId> known_token;  // if set, it is scored and nothing is sampled
  // Unless it is empty, token t may be sampled only if bit t % 32 of word t / 32 is there and set.
  std::span<const uint32_t> allowed;
};

struct StepResult {
  // Per output row. Empty where the logits were not finite.
  std::vector<std::optional<ScoredToken>> outputs;
};

// Turns a Step into tokens. Everything that touches a tensor lies behind it.
class Executor : public CacheMemory {
 public:
  // `tasks` has an entry for each of step.output_rows.
  virtual StepResult run(const Step& step, std::span<const OutputTask> tasks) = 0;
};

}  // namespace tacit
