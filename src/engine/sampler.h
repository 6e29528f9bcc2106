#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/executor.h"
#include "engine/generation.h"
#include "engine/logits.h"

namespace tacit {

struct Draw;

// What a back end needs to draw the token of a plain task.
Draw draw_of(const OutputTask& task, int64_t vocabulary);

// Picks a token from a row of logits, in vLLM's order: bias, penalties, the mask, temperature,
// min-p, top-k, top-p. Of two equal logits, that of the lower token ranks higher.
//
// The result depends only on the logits and the task. Random numbers are a function of the seed and
// the position, so batching and preemption cannot change them.
class Sampler {
 public:
  explicit Sampler(int64_t vocabulary);

  // Returns nothing if a logit is not finite.
  std::optional<ScoredToken> run(std::span<const float> logits, const OutputTask& task);

 private:
  TokenId choose(std::span<const float> logits, float peak, const OutputTask& task);
  std::span<const float> apply_bias_and_penalties(std::span<const float> logits,
                                                  const OutputTask& task);
  std::span<const uint32_t> allowed_for(const OutputTask& task);
  void add_logprobs(std::span<const float> logits, float peak, int alternatives,
                    ScoredToken& scored);

  std::vector<float> scratch_;        // [vocabulary]: adjusted logits, then weights
  std::vector<int32_t> occurrences_;  // [vocabulary]: all zero between calls
  std::vector<Candidate> best_;
  std::vector<uint32_t> unbanned_;  // as OutputTask::allowed
};

}  // namespace tacit
