#pragma once

#include <cstdint>
#include <span>

#include "backend/step.h"
#include "engine/prefix_cache.h"

namespace tacit {

// Both tiers of defragmentation aim for runs of this many pages.
inline constexpr int64_t kRunPages = 16;

// The fraction of a step's pages that do not directly follow the one before them in their sequence.
double fragmentation(const Step& step);

// Moves one scattered stretch of one table's pages into a run. Returns how many pages that was: 0
// if there is nothing to gain, or no room.
int64_t gather_pages(PrefixCache& cache, std::span<const PageTable* const> tables);

// Calls gather_pages() between steps, for a small share of the time that they take.
class Defragmenter {
 public:
  // Returns how many pages it moved.
  int64_t run(PrefixCache& cache, std::span<const PageTable* const> tables, double step_seconds);

 private:
  double overdrawn_seconds_ = 0;
};

}  // namespace tacit
