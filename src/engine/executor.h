#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/draft_chains.h"
#include "backend/step.h"
#include "base/error.h"
#include "engine/cache_memory.h"
#include "engine/generation.h"
#include "engine/state/state_memory.h"

namespace tacit {

// What to do with the logits of one output row.
struct OutputTask {
  // Whether the row needs no more than a TokenDrawer does.
  bool plain() const {
    return !top_logprobs && !known_token && allowed.empty() && sampling->logit_bias.empty() &&
           !sampling->has_penalties() && !sampling->bans_tokens() && withheld.empty();
  }

  // Of the token that the row gives.
  int64_t position() const { return std::ssize(history) + unseen; }

  std::span<const TokenId> history;  // the sequence, up to and including the row's own token
  int64_t prompt_size = 0;
  const SamplingParams* sampling = nullptr;
  std::optional<int> top_logprobs;
  std::optional<TokenId> known_token;  // if set, it is scored and nothing is sampled
  // Unless it is empty, token t may be sampled only if bit t % 32 of word t / 32 is there and set.
  std::span<const uint32_t> allowed;
  std::span<const TokenId> withheld;  // sampled only if no other token is allowed
  int64_t unseen = 0;    // tokens that `history` lacks at its end, since they are not decided yet
  bool drafted = false;  // the row's token is a guess, so it is sampled only if that proves right
  bool may_be_masked = false;  // a drafted row, whose `allowed` is not known until then
};

struct StepResult {
  // Per output row. Empty where the logits were not finite. Those of drafted rows mean nothing.
  std::vector<std::optional<ScoredToken>> outputs;

  // The output of a drafted row, given its task now that its history is known. Valid until the next
  // step starts.
  std::function<std::optional<ScoredToken>(int64_t output, const OutputTask& task)> sample_drafted;

  // Per output row of a chained step: its own token.
  std::vector<TokenId> verified;
};

// Turns a Step into tokens. Everything that touches a tensor lies behind it.
class Executor : public CacheMemory {
 public:
  // Whether a second step may start before the first has finished. Then all tasks of the second
  // must be plain, and those of the first too; and the second may name tokens by drawn_token().
  // The calls of CacheMemory take effect after the steps that were started before them.
  virtual bool overlaps() const { return false; }

  // `tasks` has an entry for each of step.output_rows. What a task points to must last until
  // finish(), unless it is plain and the executor overlaps.
  virtual void start(const Step& step, std::span<const OutputTask> tasks) = 0;

  // Those of the chained steps that it can run. If there are any, it overlaps.
  virtual std::vector<ChainShape> chain_shapes() const { return {}; }

  // As DraftChains::start(). The result has 1 + chains.drafts output rows for each sequence.
  virtual void start_chains(const Step& /*roots*/, const Chains& /*chains*/) {
    fail("this executor runs no chained steps");
  }

  // Waits for the oldest unfinished step.
  virtual StepResult finish() = 0;

  // Gives up the unfinished steps. Never throws.
  virtual void discard() = 0;

  // Null if the model has no recurrent state.
  virtual StateMemory* state_memory() { return nullptr; }

  // Null if there are no routed experts. While a step is unfinished, it may be out of date.
  virtual std::shared_ptr<const ExpertLoad> expert_load() { return nullptr; }

  StepResult run(const Step& step, std::span<const OutputTask> tasks) {
    start(step, tasks);
    return finish();
  }
};

}  // namespace tacit
