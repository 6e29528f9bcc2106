#include "backend/recent_experts.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tacit {
namespace {

// What a step leaves of a score. Measured on Granite's routing.
constexpr float kFading = 0.95F;

}  // namespace

RecentExperts::RecentExperts(Range candidates, int64_t slots)
    : slots_(candidates.end, kNoSlot), scores_(candidates.end) {
  for (int32_t slot = 0; slot < slots; ++slot) {
    slots_[candidates.begin + even_part(candidates.size(), slot, slots).begin] = slot;
  }
}

std::vector<int32_t> RecentExperts::use(std::span<const int32_t> uses, int64_t tokens) {
  std::vector<int32_t> missed;
  std::vector<int32_t> idle;
  for (int32_t expert = 0; expert < std::ssize(uses); ++expert) {
    const float share = static_cast<float>(uses[expert]) / static_cast<float>(tokens);
    scores_[expert] = kFading * scores_[expert] + share;
    if (share > 0 && slots_[expert] == kNoSlot) missed.push_back(expert);
    if (share == 0 && slots_[expert] != kNoSlot) idle.push_back(expert);
  }
  const auto score = [&](int32_t expert) { return scores_[expert]; };
  std::ranges::stable_sort(missed, std::greater(), score);
  std::ranges::stable_sort(idle, std::less(), score);

  size_t swaps = 0;
  for (; swaps < std::min(missed.size(), idle.size()); ++swaps) {
    if (score(missed[swaps]) <= score(idle[swaps])) break;
    std::swap(slots_[missed[swaps]], slots_[idle[swaps]]);
  }
  idle.resize(swaps);
  return idle;
}

}  // namespace tacit
