#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "backend/step.h"
#include "engine/executor.h"
#include "engine/generation.h"
#include "engine/page_allocator.h"

namespace tacit {

struct SchedulerLimits {
  int64_t pages = 0;
  int64_t sequences = 0;    // running at once
  int64_t rows = 0;         // in a step; no fewer than `sequences`
  int64_t output_rows = 0;  // likewise
};

// The cache entries of a request that has a key outlive it, for as long as nothing else needs the
// pages. The next request with that key takes over those that its prompt starts with.
using ContextKey = int64_t;

struct PlannedStep {
  Step step;
  std::vector<OutputTask> tasks;  // per output row
};

// What a step brought one request. After `finish` or `non_finite`, the request is gone.
struct RequestUpdate {
  RequestId id = 0;
  std::optional<std::vector<ScoredToken>> prompt_scores;
  std::optional<ScoredToken> token;
  std::optional<FinishReason> finish;
  bool non_finite = false;
};

// Decides what each step computes and which pages hold the result. It has no tensors, threads or
// clocks.
//
// Requests are served in order of arrival. Every running sequence takes part in every step, and
// only the youngest can be part of the way through its prefill, so decoding never skips a step.
// When pages run out, the youngest gives up its own and is recomputed later.
class Scheduler {
 public:
  explicit Scheduler(SchedulerLimits limits);

  // The prompt and max_tokens together must fit the pool.
  void add(RequestId id, GenerationRequest request, std::optional<ContextKey> context = {});

  // Does nothing if the request is gone.
  void remove(RequestId id);

  bool idle() const { return running_.empty() && waiting_.empty(); }

  // The next step, unless idle(). It stays valid until commit() or abandon(), one of which must be
  // the next call.
  const PlannedStep& plan();

  std::vector<RequestUpdate> commit(StepResult result);

  // Removes the requests of a step that could not be run, and returns them.
  std::vector<RequestId> abandon();

  // Whether every page is either free or held exactly once.
  bool audit() const;

  int64_t free_pages() const { return allocator_.free_pages(); }

 private:
  struct Sequence {
    RequestId id = 0;
    GenerationRequest request;  // its prompt has moved to `tokens`
    std::optional<ContextKey> context;
    std::vector<TokenId> tokens;  // the prompt, then the reply
    int64_t prompt_size = 0;
    std::vector<ScoredToken> prompt_scores;

    std::vector<int32_t> pages;
    int64_t cached = 0;  // leading tokens whose entries are in `pages`

    // In the planned step.
    int64_t rows = 0;
    int64_t output_rows = 0;

    std::optional<OutputTask> task_at(int64_t position) const;
    int64_t reply_room() const { return prompt_size + request.max_tokens - std::ssize(tokens); }
  };

  void grow_running();
  bool admit_next();
  void take_over_context(Sequence& sequence);
  bool reserve_pages(Sequence& sequence);
  void release_pages(Sequence& sequence);
  void retire(Sequence& sequence);
  void append_rows(Sequence& sequence);
  static RequestUpdate advance(Sequence& sequence, std::span<std::optional<ScoredToken>> outputs);

  SchedulerLimits limits_;
  PageAllocator allocator_;
  std::deque<Sequence> running_;  // oldest first
  std::deque<Sequence> waiting_;  // oldest first, all younger than running_; they hold no pages
  std::map<ContextKey, Sequence> kept_;
  PlannedStep planned_;
};

}  // namespace tacit
