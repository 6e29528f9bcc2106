#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/constraint.h"
#include "engine/executor.h"
#include "engine/generation.h"
#include "engine/prefix_cache.h"
#include "engine/speculation/draft_tree.h"
#include "engine/state/snapshot_plan.h"
#include "engine/state/state_cache.h"

namespace tacit {

// What a step brought one request. It brings one more for each drafted token that is accepted.
struct RequestUpdate {
  // If so, the request is gone.
  bool ends() const { return finish || non_finite || error; }

  RequestId id = 0;
  std::optional<int64_t> cached_tokens;  // set by the step that ends the prompt
  std::shared_ptr<const std::vector<ScoredToken>> prompt_scores;
  std::optional<ScoredToken> token;
  std::optional<FinishReason> finish;
  bool non_finite = false;
  std::optional<std::string> error;  // why its constraint could not go on
};

// The sequences that were submitted together: the choices of one client's request.
struct SequenceGroup {
  int64_t ticket = 0;  // the lower, the more senior
  int64_t running = 0;
  std::optional<int64_t> shut_out_since;  // the step since which none has run, for lack of pages
};

// A request in the scheduler: its tokens, and how far it has come with them.
struct Sequence {
  Sequence(RequestId request_id, GenerationRequest generation);

  int64_t pending() const { return std::ssize(tokens) - table.size; }
  int64_t reply_room() const { return prompt_size + request.max_tokens - std::ssize(tokens); }
  bool prompt_read() const { return std::ssize(tokens) > prompt_size; }
  bool streaming() const { return prompt_read() && pending() == 1; }
  std::span<const TokenId> computed() const { return std::span(tokens).first(table.size); }

  bool lacks_scores() const {
    return prompt_scores && std::ssize(*prompt_scores) < prompt_size - 1;
  }

  // If both would take the same scores, they are taken and held once. Neither may have started, and
  // only one may run while they lack any.
  void share_scores_with(const Sequence& other);

  // For each step in which it has `rows`.
  void count_safe_step();

  // The leading tokens whose entries may come from a cache.
  std::span<const TokenId> reusable() const;

  // What the row at `position` needs its logits for, if anything.
  std::optional<OutputTask> task_at(int64_t position) const;

  // Whether every task of its reply is plain, whichever tokens come.
  bool always_plain() const;

  // Takes the outputs of the rows that have just been computed, up to the position before `end`.
  RequestUpdate advance(int64_t end, std::span<std::optional<ScoredToken>> outputs);

  RequestId id;
  GenerationRequest request;    // its prompt has moved to `tokens`
  std::vector<TokenId> tokens;  // the prompt, then the reply
  int64_t prompt_size;
  std::optional<Constraint> constraint;                     // on the token after `tokens`
  std::shared_ptr<std::vector<ScoredToken>> prompt_scores;  // null unless they are to be delivered
  std::optional<int64_t> cached_tokens;                     // where its first row was
  std::shared_ptr<SequenceGroup> group;

  // Once it has had to give its pages to another group, or to take theirs.
  int64_t safe_steps = 0;  // that it gets before a short sequence can take its pages
  int64_t furthest = 0;    // tokens that it had computed by then

  // While it waits.
  RequestId leader = 0;  // about to compute its first `led_tokens`
  int64_t led_tokens = 0;

  // While it runs.
  PageTable table;
  bool loading = false;  // the disk may have more of it

  // Only where the model has recurrent state.
  StateSlot state;  // at table.size; null at 0, while a step has it, and while the disk is read
  std::optional<SnapshotPlan> snapshots;  // from its first start, if prefixes are cached
  int64_t matched_tokens = 0;             // that the KV cache had then, with or without a snapshot

  // In the step that was planned last.
  int64_t rows = 0;
  int64_t output_rows = 0;
  DraftTree draft;  // its nodes are output rows too, and are not among those two; of a chained
                    // step, set as it is committed
};

}  // namespace tacit
