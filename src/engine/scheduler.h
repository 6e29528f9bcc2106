#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "backend/step.h"
#include "base/arithmetic.h"
#include "engine/executor.h"
#include "engine/generation.h"
#include "engine/policy.h"
#include "engine/prefix_cache.h"
#include "engine/roster.h"
#include "engine/sequence.h"
#include "engine/state/state_keeper.h"

namespace tacit {

class DiskTier;
class Speculator;

struct SchedulerLimits {
  int64_t pages = 0;
  int64_t sequences = 0;    // running at once
  int64_t rows = 0;         // in a step; no fewer than `sequences`
  int64_t output_rows = 0;  // likewise
  int64_t states =
      0;  // slots of recurrent state, if there is any: kStatesPerSequence each, or more
  int64_t chunk_beside_streams = INT64_MAX;  // rows of prompts, in a step that streams wait for
};

struct PlannedStep {
  int64_t rows() const { return step.rows() * (chains ? 1 + chains->drafts : 1); }

  void start_on(Executor& executor) const {
    chains ? executor.start_chains(step, *chains) : executor.start(step, tasks);
  }

  Step step;
  std::vector<OutputTask> tasks;  // per output row
  std::optional<Chains> chains;   // if set, `step` has only the roots, and there are no tasks
};

// Decides what each step computes, for the sequences that its Roster lets run. It has no tensors,
// threads or clocks.
//
// Every stream has a row in every step. Prompts are read in chunks as large as a step allows, since
// even a small chunk reads nearly all the weights; after each, the streams get steps to themselves
// until they have had their share of the time.
//
// A stream's row may be the root of a tree of drafted rows. Each token is sampled as it would be
// without them, and where a child has that token, the child's row gives the next one too.
// Recurrent state stops at the root, and is taken over the accepted rows once they are known.
//
// A step of streams alone, all of whose tasks are plain, may be chained: the device drafts and
// accepts by itself, so the next such step can be planned before the host knows how far each came.
class Scheduler {
 public:
  // The last three may be null.
  Scheduler(SchedulerLimits limits, const EnginePolicy& policy, PrefixCache& cache, DiskTier* disk,
            Speculator* speculator = nullptr, StateCache* states = nullptr);

  // Each prompt and its max_tokens must fit the pool. Choices that are added together have one
  // share of the slots, the pages and the rows among them.
  void add_together(std::vector<Choice> choices);
  void add(RequestId id, GenerationRequest request);

  // Does nothing if the request is gone.
  void remove(RequestId id) { roster_.remove(id); }

  bool idle() const { return running() == 0 && waiting() == 0 && flights_.empty(); }
  bool has_step_in_flight() const { return !flights_.empty(); }
  int64_t waiting() const { return std::ssize(roster_.waiting()); }
  int64_t running() const { return std::ssize(roster_.running()); }
  int64_t preemptions() const { return roster_.preemptions(); }
  const SpeculationCounts& speculation() const { return speculation_; }

  // Calls visit(id, PrefillState) for each running sequence that has yet to end its prompt.
  void for_each_prefill(auto visit) const {
    for (const Sequence& sequence : roster_.running()) {
      if (sequence.prompt_read()) continue;
      const int64_t done = std::ssize(sequence.computed());
      visit(sequence.id, PrefillState{.cached = sequence.cached_tokens.value_or(done),
                                      .done = done,
                                      .ends_in_this_step = sequence.rows == sequence.pending()});
    }
  }

  // Those of the running sequences.
  std::vector<const PageTable*> tables() const;

  // Whether the caches account for every page and state that is held, and for no other.
  bool audit() const;

  // The next step, unless idle() or one is in flight. It has no rows if all there was to do was to
  // read from the disk. It is in flight until commit() or abandon(), and stays valid until the next
  // is planned. Only remove() and add() may come between, and only if its tasks are no longer used.
  const PlannedStep& plan();

  // The step after the one in flight, with drawn_token() for the tokens which that one will give.
  // Null unless it would be a decode step of plain tasks that needs no other decision: nothing to
  // admit, preempt, prefill or draft on the host. A sequence that turns out to have ended loses its
  // row.
  const PlannedStep* plan_ahead();

  // Takes the result of the oldest step in flight. `cost` is what planning and running it took, in
  // any one unit; with a speculator, in seconds.
  std::vector<RequestUpdate> commit(StepResult result, double cost);

  // Removes the requests of the steps in flight, which could not be run, and returns them.
  std::vector<RequestId> abandon();

 private:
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
    int64_t nodes = 0;  // drafted rows, which follow those
    StateUse state;
  };

  // What a step has brought a sequence, and is yet to enter the cache.
  struct Progress {
    Roster::Queue::iterator sequence;
    int64_t first_row = 0;      // in the step
    int64_t first_output = 0;   // likewise
    int64_t rows = 0;           // that were not drafted
    std::vector<int32_t> path;  // the rows of its tree that were accepted
    StateUse state;
    StateSlot root_state;  // once its rows are committed, if the path has any
    bool proven = false;
    bool read_prompt = false;
    bool non_finite = false;
    bool ended = false;
  };

  // A step that has been planned and not committed.
  struct Flight {
    std::vector<Share> shares;  // in order of admission
    bool prefill = false;
    bool streams = false;
    std::optional<int32_t> chain_drafts;  // if it is chained
  };

  int64_t rows_until_useful(const Sequence& sequence) const;
  std::vector<Sequence*> streams();
  void plan_drafts(Room& room);
  bool plan_prefill(Room room);
  void order_prompts(std::vector<Sequence*>& prompts) const;
  static void take_rows(Sequence& sequence, Room& room);
  void append_rows(Sequence& sequence);
  void append_draft(const Sequence& sequence);
  void append_row(const Sequence& sequence, TokenId token, int64_t position,
                  const std::optional<OutputTask>& task);
  void close_rows(Sequence& sequence, int64_t first, StateSlot state);
  void close_share(Sequence& sequence, int64_t reach, int64_t nodes);
  int64_t reserve_places(Sequence& stream, int64_t nodes);

  bool may_chain() const;
  const PlannedStep* plan_chains_ahead();
  bool plan_chains(std::span<Sequence* const> streams, std::span<const TokenId> roots,
                   int64_t unseen);
  void note_chain_ends(std::span<const Progress> all);

  void account(const Flight& flight, double cost);
  void take_outputs(Progress& progress, StepResult& result, Range outputs,
                    std::vector<RequestUpdate>& updates);
  void let_drafters_follow(std::span<const Progress> all);
  void commit_rows(Progress& progress);
  void accept_drafts(std::span<Progress> all);

  SchedulerLimits limits_;
  EnginePolicy policy_;
  PrefixCache& cache_;
  DiskTier* disk_;
  Speculator* speculator_;
  std::unique_ptr<StateKeeper> states_;  // null without recurrent state
  Roster roster_;
  SpeculationCounts speculation_;

  PlannedStep planned_;
  std::deque<Flight> flights_;  // oldest first
  double owed_to_streams_ = 0;  // cost; prefill waits while it is above 0
};

}  // namespace tacit
