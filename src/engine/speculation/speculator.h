#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "engine/policy.h"
#include "engine/sequence.h"
#include "engine/speculation/chain_chooser.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/estimates.h"

namespace tacit {

// Decides which drafts a step verifies: for each stream the better drafter's, and of all their
// nodes the likeliest, for as long as one more raises the tokens expected for the step's time.
class Speculator {
 public:
  // Asks for places for that many nodes in a stream's page table, and returns how many it has.
  using Reserve = FunctionRef<int64_t(Sequence&, int64_t nodes)>;

  // Drafters that run a model come last. `chains` are the steps in which the last of them drafts on
  // the device.
  Speculator(Drafters drafters, SpeculationPolicy policy, std::vector<ChainShape> chains = {});

  // Sets the streams' `draft`, to at most `rows` nodes in all.
  void propose(std::span<Sequence* const> streams, int64_t rows, Reserve reserve);

  // Whether the step after the one in flight is likely to be better with drafts, which cannot be
  // made before that one ends.
  bool expects_drafts(std::span<Sequence* const> streams);

  // Takes the cost of a step without prefill, in seconds, from before propose().
  void measure(int64_t streams, int64_t nodes, double seconds);

  // How many drafts each stream should have in a chained step of at most `rows` rows. Nothing if
  // there can be no such step, or if a drafter without a model promises more.
  std::optional<int32_t> choose_chains(std::span<Sequence* const> streams, int64_t rows);

  // Chain::source for a stream, as far as steps have been followed.
  std::optional<int64_t> end_row(RequestId id) const {
    return sources_.back().drafter->end_row(id);
  }

  // These two take what a chained step has cost, and what it has brought one stream.
  void measure_chains(int64_t streams, int32_t drafts, double seconds);
  void learn_chain(const Sequence& stream, int64_t accepted);

  bool follows_steps() const;
  void follow(const VerifiedStep& verified);
  void forget(RequestId id);

 private:
  struct Source {
    Acceptance& acceptance_for(const Sequence& sequence) {
      return sequence.request.sampling.temperature == 0 ? when_greedy : when_sampling;
    }

    std::unique_ptr<Drafter> drafter;
    Acceptance when_greedy;
    Acceptance when_sampling;
    std::unordered_map<RequestId, Draft> drafts;  // the latest
  };

  // For step sizes within a factor of two.
  struct Costs {
    StepCost step;
    double pass_seconds = 0;  // of a drafter's model
  };

  struct Stream {
    Sequence* sequence = nullptr;
    const Draft* draft = nullptr;  // the best so far
    std::vector<int32_t> chosen;   // nodes of it, likeliest first
  };

  struct Plan {
    std::vector<Stream> streams;
    double speedup = 1;  // that it is expected to give
  };

  Costs& costs_for(int64_t streams);
  Plan plan(std::span<Source> sources, std::span<Sequence* const> sequences, int64_t rows,
            Reserve reserve);
  Plan plan_without_models(std::span<Sequence* const> sequences, int64_t rows);
  Draft& begin_draft(Source& source, const Sequence& sequence, int64_t rows) const;
  static void grow(Source& source, std::span<Draft* const> drafts);
  void grow_while_it_pays(Source& source, std::span<const Stream> streams,
                          std::span<Draft* const> drafts, Reserve reserve);
  double least_useful(const Draft& draft, int64_t streams);
  double choose_nodes(std::span<Stream> streams, int64_t rows);
  static DraftTree tree_of(const Stream& stream);

  std::vector<Source> sources_;
  SpeculationPolicy policy_;
  ChainChooser chains_;
  std::map<int64_t, Costs> costs_;
  double speedup_ = 1;           // that recent drafts were expected to give
  double trial_budget_ = 0;      // in steps
  double drafting_seconds_ = 0;  // for the step that was planned last
};

}  // namespace tacit
