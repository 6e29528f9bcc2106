#include "backend/recent_experts.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tacit {

std::vector<int32_t> count_uses(std::span<const int32_t> choices, int64_t experts) {
  std::vector<int32_t> uses(experts);
  for (const int32_t expert : choices) {
    if (expert >= 0) ++uses[expert];
  }
  return uses;
}

RecentExperts::RecentExperts(int64_t experts, Range first, int64_t slots, float fading)
    : fading_(fading), slots_(experts, kNoSlot), scores_(experts) {
  for (int32_t slot = 0; slot < slots; ++slot) {
    slots_[first.begin + even_part(first.size(), slot, slots).begin] = slot;
  }
}

void RecentExperts::note(std::span<const int32_t> uses, int64_t tokens) {
  for (size_t expert = 0; expert < scores_.size(); ++expert) {
    const float share = static_cast<float>(uses[expert]) / static_cast<float>(tokens);
    scores_[expert] = fading_ * scores_[expert] + share;
  }
}

std::vector<RecentExperts::Swap> RecentExperts::admit_misses(std::span<const int32_t> uses) {
  std::vector<int32_t> missed;
  std::vector<int32_t> idle;
  for (int32_t expert = 0; expert < std::ssize(uses); ++expert) {
    if (uses[expert] > 0 && slots_[expert] == kNoSlot) missed.push_back(expert);
    if (uses[expert] == 0 && slots_[expert] != kNoSlot) idle.push_back(expert);
  }
  const auto score = [&](int32_t expert) { return scores_[expert]; };
  std::ranges::stable_sort(missed, std::greater(), score);
  std::ranges::stable_sort(idle, std::less(), score);

  std::vector<Swap> swaps;
  for (size_t i = 0; i < std::min(missed.size(), idle.size()); ++i) {
    if (score(missed[i]) <= score(idle[i])) break;
    std::swap(slots_[missed[i]], slots_[idle[i]]);
    swaps.push_back({missed[i], idle[i]});
  }
  return swaps;
}

std::optional<RecentExperts::Swap> RecentExperts::swap_if_worth(float cost) {
  std::optional<int32_t> best;
  std::optional<int32_t> worst;
  for (int32_t expert = 0; expert < std::ssize(slots_); ++expert) {
    if (slots_[expert] == kNoSlot) {
      if (!best || scores_[expert] > scores_[*best]) best = expert;
    } else if (!worst || scores_[expert] < scores_[*worst]) {
      worst = expert;
    }
  }
  if (!best || !worst || scores_[*best] - scores_[*worst] <= cost) return std::nullopt;
  std::swap(slots_[*best], slots_[*worst]);
  return Swap{*best, *worst};
}

}  // namespace tacit
