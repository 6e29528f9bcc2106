#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/draft_chains.h"
#include "engine/policy.h"
#include "engine/speculation/estimates.h"

namespace tacit {

// The numbers of drafts for which to prepare chained steps, shortest first. There are few, since
// each takes a set of CUDA graphs.
std::vector<int32_t> chain_lengths(const SpeculationPolicy& policy);

// Chooses how many drafts a chained step has, which is the same for all its sequences.
class ChainChooser {
 public:
  struct Choice {
    int32_t drafts = 0;
    double speedup = 0;  // that the best length is expected to give
  };

  explicit ChainChooser(std::vector<ChainShape> shapes) : shapes_(std::move(shapes)) {}

  // `acceptances` has, for each sequence, the chance that a draft is accepted if those before it
  // are. Nothing if no shape takes them all in `rows` rows.
  std::optional<Choice> choose(std::span<const double> acceptances, int64_t rows);

  void measure(int64_t sequences, int32_t drafts, double seconds);

 private:
  // For batch sizes within a factor of two.
  struct History {
    StepCost cost;  // a node's includes its share of a draft pass
    int64_t steps = 0;
  };

  History& history_for(int64_t sequences);

  std::vector<ChainShape> shapes_;
  std::map<int64_t, History> histories_;
};

}  // namespace tacit
