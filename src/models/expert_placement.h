#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/arithmetic.h"

namespace tacit {

// Which whole experts of a layer each rank holds. A rank has a fixed run of places. Every expert is
// in at least one place, and in at most one on each rank; its copies share its load equally.
class ExpertPlacement {
 public:
  static constexpr int32_t kVacant = -1;

  // Deals the experts out in order, and leaves `spare` more places vacant, or as many as can be of
  // use. Every rank gets at least one place.
  ExpertPlacement(int64_t experts, int64_t ranks, int64_t spare);

  int64_t experts() const { return std::ssize(copies_); }
  int64_t ranks() const { return std::ssize(bounds_) - 1; }
  int64_t places() const { return std::ssize(held_); }
  Range places_of(int64_t rank) const { return {bounds_[rank], bounds_[rank + 1]}; }
  int32_t rank_of(int64_t place) const { return owners_[place]; }
  int32_t expert_at(int64_t place) const { return held_[place]; }
  int32_t copies_of(int32_t expert) const { return copies_[expert]; }
  bool holds(int64_t rank, int32_t expert) const { return present_[expert * ranks() + rank]; }

  // Whether a rank must read an expert into `place`, to get here from `before`.
  bool is_new_at(int64_t place, const ExpertPlacement& before) const {
    return held_[place] != kVacant && held_[place] != before.held_[place];
  }

  // The caller sees to it that every expert has a place in the end.
  void put(int64_t place, int32_t expert);

  // What each rank would carry, given the load of each expert.
  std::vector<double> rank_loads(std::span<const double> expert_loads) const;

  // As ExpertPlaces::table, with a stride of ranks() + 1.
  std::vector<int32_t> table() const;

  bool operator==(const ExpertPlacement&) const = default;

 private:
  std::vector<int64_t> bounds_{0};
  std::vector<int32_t> owners_;  // [places]
  std::vector<int32_t> held_;    // [places]
  std::vector<int32_t> copies_;  // [experts]
  std::vector<bool> present_;    // [experts][ranks]
};

}  // namespace tacit
