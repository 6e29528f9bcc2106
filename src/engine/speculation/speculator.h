#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "engine/policy.h"
#include "engine/sequence.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/estimates.h"

namespace tacit {

// Decides which drafts a step verifies: for each stream the better drafter's, and of all their
// nodes the likeliest, for as long as one more raises the tokens expected for the step's time.
class Speculator {
 public:
  // Asks for places for that many nodes in a stream's page table, and returns how many it has.
  using Reserve = FunctionRef<int64_t(Sequence&, int64_t nodes)>;

  // Drafters that run a model come last.
  Speculator(Drafters drafters, SpeculationPolicy policy);

  // Sets the streams' `draft`, to at most `rows` nodes in all.
  void propose(std::span<Sequence* const> streams, int64_t rows, Reserve reserve);

  // Whether the step after the one in flight is likely to be better with drafts, which cannot be
  // made before that one ends.
  bool expects_drafts(std::span<Sequence* const> streams);

  // Takes the cost of a step without prefill, in seconds, from before propose().
  void measure(int64_t streams, int64_t nodes, double seconds);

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

  Costs& costs_for(int64_t streams);
  std::vector<Stream> plan(std::span<Sequence* const> sequences, int64_t rows, Reserve reserve);
  Draft& begin_draft(Source& source, const Sequence& sequence, int64_t rows) const;
  static void grow(Source& source, std::span<Draft* const> drafts);
  void grow_while_it_pays(Source& source, std::span<const Stream> streams,
                          std::span<Draft* const> drafts, Reserve reserve);
  double least_useful(const Draft& draft, int64_t streams);
  void choose_nodes(std::span<Stream> streams, int64_t rows);
  static DraftTree tree_of(const Stream& stream);

  std::vector<Source> sources_;
  SpeculationPolicy policy_;
  std::map<int64_t, Costs> costs_;
  double speedup_ = 1;           // that recent drafts were expected to give
  double trial_budget_ = 0;      // in steps
  double drafting_seconds_ = 0;  // for the step that was planned last
};

}  // namespace tacit
