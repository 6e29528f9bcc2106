#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <vector>

#include "backend/step.h"
#include "engine/executor.h"
#include "engine/generation.h"
#include "engine/policy.h"
#include "engine/prefix_cache.h"
#include "engine/sequence.h"

namespace tacit {

class DiskTier;

struct SchedulerLimits {
  int64_t pages = 0;
  int64_t sequences = 0;    // running at once
  int64_t rows = 0;         // in a step; no fewer than `sequences`
  int64_t output_rows = 0;  // likewise
};

struct PlannedStep {
  Step step;
  std::vector<OutputTask> tasks;  // per output row
};

// Decides what each step computes and which pages hold the result. It has no tensors, threads or
// clocks.
//
// Every stream has a row in every step. Prompts are read in chunks as large as a step allows, since
// even a small chunk reads nearly all the weights; after each, the streams get steps to themselves
// until they have had their share of the time. When pages run out, the youngest sequence gives up
// its own, and later takes back those that are still cached.
class Scheduler {
 public:
  // `disk` may be null.
  Scheduler(SchedulerLimits limits, const EnginePolicy& policy, PrefixCache& cache, DiskTier* disk);

  // The prompt and max_tokens together must fit the pool.
  void add(RequestId id, GenerationRequest request);

  // Does nothing if the request is gone.
  void remove(RequestId id);

  bool idle() const { return running_.empty() && waiting_.empty() && flights_.empty(); }
  bool has_step_in_flight() const { return !flights_.empty(); }
  int64_t waiting() const { return std::ssize(waiting_); }
  int64_t running() const { return std::ssize(running_); }
  int64_t preemptions() const { return preemptions_; }

  // Those of the running sequences.
  std::vector<const PageTable*> tables() const;

  // The next step, unless idle() or one is in flight. It has no rows if all there was to do was to
  // read from the disk. It is in flight until commit() or abandon(), and stays valid until the next
  // is planned. Only remove() and add() may come between, and only if its tasks are no longer used.
  const PlannedStep& plan();

  // The step after the one in flight, with drawn_token() for the tokens which that one will give.
  // Null unless it would be a decode step of plain tasks that needs no other decision: nothing to
  // admit, to preempt or to prefill. A sequence that turns out to have ended loses its row.
  const PlannedStep* plan_ahead();

  // Takes the result of the oldest step in flight. `cost` is what planning and running it took, in
  // any one unit.
  std::vector<RequestUpdate> commit(StepResult result, double cost);

  // Removes the requests of the steps in flight, which could not be run, and returns them.
  std::vector<RequestId> abandon();

 private:
  using Queue = std::list<Sequence>;

  // What a step still has room for.
  struct Room {
    int64_t rows = 0;
    int64_t output_rows = 0;
  };

  // A sequence's rows in a step.
  struct Share {
    RequestId id = 0;
    int64_t rows = 0;
    int64_t output_rows = 0;
  };

  // A step that has been planned and not committed.
  struct Flight {
    std::vector<Share> shares;  // in the order of running_
    bool prefill = false;
    bool streams = false;
  };

  bool may_admit() const;
  void grow_running();
  void admit_waiting();
  bool follows_leader(const Sequence& sequence) const;
  bool find_leader(Sequence& sequence, int64_t cached) const;
  int64_t spare_pages(const Sequence& sequence) const;
  void take_back_spare_pages();
  void release(Sequence& sequence);

  int64_t rows_until_useful(const Sequence& sequence) const;
  bool plan_prefill(Room room);
  static void take_rows(Sequence& sequence, Room& room);
  void append_rows(Sequence& sequence);
  void append_row(const Sequence& sequence, TokenId token, int64_t position,
                  const std::optional<OutputTask>& task);
  void close_rows(const Sequence& sequence, int64_t end);
  RequestUpdate commit_rows(Sequence& sequence, int64_t rows,
                            std::span<std::optional<ScoredToken>> outputs);

  SchedulerLimits limits_;
  EnginePolicy policy_;
  PrefixCache& cache_;
  DiskTier* disk_;
  Queue running_;  // in order of admission
  Queue waiting_;  // the preempted, then in order of arrival; they hold no pages
  int64_t preemptions_ = 0;

  PlannedStep planned_;
  std::deque<Flight> flights_;  // oldest first
  double owed_to_streams_ = 0;  // cost; prefill waits while it is above 0
};

}  // namespace tacit
