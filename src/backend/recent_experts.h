#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/arithmetic.h"

namespace tacit {

// uses[e] = how many of the choices are of expert e. Negative choices are of none.
std::vector<int32_t> count_uses(std::span<const int32_t> choices, int64_t experts);

// Which of a layer's experts have one of its slots in a faster memory: those with the most recent
// use. Every step has the same weight, however many tokens it has, so a long prompt counts for
// little.
class RecentExperts {
 public:
  static constexpr int32_t kNoSlot = -1;

  // What a step leaves of earlier uses. On Granite's routing, this gives the most hits.
  static constexpr float kBestFading = 0.95F;

  // The first takes the slot of the second.
  struct Swap {
    int32_t entering = 0;
    int32_t leaving = 0;
  };

  // The slots start with experts that are spread evenly over `first`.
  RecentExperts(int64_t experts, Range first, int64_t slots, float fading = kBestFading);

  int32_t slot_of(int64_t expert) const { return slots_[expert]; }

  // Takes a step of `tokens` tokens, of which uses[e] go to expert e.
  void note(std::span<const int32_t> uses, int64_t tokens);

  // Where a step brings its misses anyway: they take the slots of less used experts that it does
  // not need. So a long prompt, which needs them all, displaces none.
  std::vector<Swap> admit_misses(std::span<const int32_t> uses);

  // Where bringing one costs as much as `cost` misses: makes the best swap, if it would have saved
  // more than that of late.
  std::optional<Swap> swap_if_worth(float cost);

 private:
  float fading_;
  std::vector<int32_t> slots_;
  std::vector<float> scores_;  // the shares of tokens in all steps, each faded by its age
};

}  // namespace tacit
