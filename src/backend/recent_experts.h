#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/arithmetic.h"

namespace tacit {

// Which of a layer's experts have one of its slots in a faster memory: those with the most recent
// use. Every step has the same weight, however many tokens it has, and an expert keeps its slot
// through a step that uses it. So a long prompt, which uses them all, displaces none.
class RecentExperts {
 public:
  static constexpr int32_t kNoSlot = -1;

  // Starts with `slots` experts that are spread evenly over `candidates`, which ends at the last.
  RecentExperts(Range candidates, int64_t slots);

  int32_t slot_of(int64_t expert) const { return slots_[expert]; }

  // Takes a step of `tokens` tokens, of which uses[e] go to expert e. Returns the experts that have
  // lost their slots to some of those.
  std::vector<int32_t> use(std::span<const int32_t> uses, int64_t tokens);

 private:
  std::vector<int32_t> slots_;
  std::vector<float> scores_;  // the shares of tokens in all steps, each faded by its age
};

}  // namespace tacit
