#include "models/expert_placement.h"

#include <algorithm>

#include "base/error.h"
#include "models/share.h"

namespace tacit {

ExpertPlacement::ExpertPlacement(int64_t experts, int64_t ranks, int64_t spare)
    : copies_(experts), present_(experts * ranks) {
  if (spare < 0) fail("the number of spare experts cannot be negative, as {} is", spare);
  const int64_t total = std::max(ranks, experts + std::min(spare, experts * (ranks - 1)));
  held_.assign(total, kVacant);
  for (int32_t rank = 0; rank < ranks; ++rank) {
    bounds_.push_back(split_evenly(total, 1, rank, ranks).own.end);
    owners_.resize(bounds_.back(), rank);
  }
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const Range own = split_evenly(experts, 1, rank, ranks).own;
    for (int64_t i = 0; i < own.size(); ++i) {
      put(bounds_[rank] + i, static_cast<int32_t>(own.begin + i));
    }
  }
}

void ExpertPlacement::put(int64_t place, int32_t expert) {
  const int32_t rank = owners_[place];
  if (const int32_t old = held_[place]; old != kVacant) {
    --copies_[old];
    present_[old * ranks() + rank] = false;
  }
  held_[place] = expert;
  if (expert == kVacant) return;
  check(!holds(rank, expert), "a rank has one copy of an expert at most");
  ++copies_[expert];
  present_[expert * ranks() + rank] = true;
}

std::vector<double> ExpertPlacement::rank_loads(std::span<const double> expert_loads) const {
  std::vector<double> loads(ranks());
  for (int64_t place = 0; place < places(); ++place) {
    const int32_t expert = held_[place];
    if (expert != kVacant) loads[owners_[place]] += expert_loads[expert] / copies_[expert];
  }
  return loads;
}

std::vector<int32_t> ExpertPlacement::table() const {
  check(std::ranges::min(copies_) > 0, "every expert has a place");
  const int64_t stride = ranks() + 1;
  std::vector<int32_t> entries(experts() * stride);
  for (int32_t place = 0; place < places(); ++place) {
    if (held_[place] == kVacant) continue;
    int32_t* entry = &entries[held_[place] * stride];
    const int32_t copies = ++entry[0];
    entry[copies] = place;
  }
  return entries;
}

}  // namespace tacit
