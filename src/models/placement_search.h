#pragma once

#include <cstdint>
#include <span>

#include "models/expert_placement.h"

namespace tacit {

// A placement that spreads `expert_loads`, which count tokens, more evenly, and for which ranks
// must read at most `most_reads` experts. It is `current` itself if that is nearly even, or if its
// imbalance could well be chance. The same arguments give the same result on any machine.
ExpertPlacement improve_placement(const ExpertPlacement& current,
                                  std::span<const double> expert_loads, int64_t most_reads);

}  // namespace tacit
