// A greedy search from the present placement, so that few experts move. It lowers the sum of the
// squares of the ranks' loads, which unlike their maximum also falls when two ranks tie for it.

#include "models/placement_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

namespace tacit {
namespace {

constexpr int32_t kVacant = ExpertPlacement::kVacant;

// Fractions of the mean load.
constexpr double kExcessToStart = 0.05;
constexpr double kExcessToStop = 0.02;
constexpr double kLeastImprovement = 0.01;

// Puts `expert` in `place`. In a swap, what was there goes to `other`, where `expert` came from.
struct Change {
  int64_t place = -1;
  int32_t expert = kVacant;
  int64_t other = -1;
  int64_t reads = 1;
  double gain = 0;  // for each read
};

class Search {
 public:
  Search(const ExpertPlacement& start, std::span<const double> expert_loads, int64_t most_reads)
      : placement_(start),
        expert_loads_(expert_loads),
        loads_(start.rank_loads(expert_loads)),
        reads_left_(most_reads) {}

  const ExpertPlacement& placement() const { return placement_; }
  double most_load() const { return std::ranges::max(loads_); }

  // Gives the spare places to the experts whose copies carry the most. That may not help by itself,
  // but leaves smaller pieces to even out with.
  void copy_heaviest() {
    while (reads_left_ >= 2) {
      const int32_t expert = heaviest_expert();
      const int64_t spare = cheapest_spare_place();
      if (expert == kVacant || spare < 0 ||
          load_each(placement_.expert_at(spare), -1) >= load_each(expert)) {
        return;
      }
      const int64_t place = place_for_copy(expert, spare);
      if (place < 0) return;
      if (place != spare) apply({.place = spare, .expert = placement_.expert_at(place)});
      apply({.place = place, .expert = expert});
    }
  }

  void even_out(double enough) {
    while (most_load() > enough) {
      const Change change = best_change();
      if (change.place < 0) return;
      apply(change);
    }
  }

 private:
  void apply(const Change& change) {
    const int32_t displaced = placement_.expert_at(change.place);
    placement_.put(change.place, change.expert);
    if (change.other >= 0) placement_.put(change.other, displaced);
    loads_ = placement_.rank_loads(expert_loads_);
    reads_left_ -= change.reads;
  }

  // Of those that some rank lacks.
  int32_t heaviest_expert() const {
    int32_t heaviest = kVacant;
    for (int32_t expert = 0; expert < placement_.experts(); ++expert) {
      if (placement_.copies_of(expert) == placement_.ranks()) continue;
      if (load_each(expert) > load_each(heaviest)) heaviest = expert;
    }
    return heaviest;
  }

  // The one whose loss leaves the lightest copies, and then the one on the idlest rank; or -1.
  int64_t cheapest_spare_place() const {
    const auto cost = [&](int64_t place) {
      return std::pair{load_each(placement_.expert_at(place), -1),
                       loads_[placement_.rank_of(place)]};
    };
    int64_t cheapest = -1;
    for (int64_t place = 0; place < placement_.places(); ++place) {
      if (is_spare(place) && (cheapest < 0 || cost(place) < cost(cheapest))) cheapest = place;
    }
    return cheapest;
  }

  // `spare` itself, unless its rank has the expert. Then a place whose own can go there; or -1.
  int64_t place_for_copy(int32_t expert, int64_t spare) const {
    const int32_t spare_rank = placement_.rank_of(spare);
    if (!holds(spare_rank, expert)) return spare;
    for (int64_t place = 0; place < placement_.places(); ++place) {
      if (!holds(placement_.rank_of(place), expert) &&
          !holds(spare_rank, placement_.expert_at(place))) {
        return place;
      }
    }
    return -1;
  }

  bool is_spare(int64_t place) const {
    const int32_t held = placement_.expert_at(place);
    return held == kVacant || placement_.copies_of(held) > 1;
  }

  Change best_change() const {
    Change best;
    const auto consider = [&](const Change& change) {
      if (change.reads <= reads_left_ && change.gain > best.gain) best = change;
    };
    const Range busiest = placement_.places_of(std::ranges::max_element(loads_) - loads_.begin());
    for (int64_t place = 0; place < placement_.places(); ++place) {
      for (int64_t other = busiest.begin; other < busiest.end; ++other) {
        consider(swap(place, other));
      }
      if (!is_spare(place)) continue;
      for (int32_t expert = 0; expert < placement_.experts(); ++expert) {
        consider(copy(place, expert));
      }
    }
    return best;
  }

  // Of each copy, if the expert had `added` more of them.
  double load_each(int32_t expert, int32_t added = 0) const {
    return expert == kVacant ? 0 : expert_loads_[expert] / (placement_.copies_of(expert) + added);
  }

  bool holds(int64_t rank, int32_t expert) const {
    return expert != kVacant && placement_.holds(rank, expert);
  }

  Change swap(int64_t place, int64_t other) const {
    const int32_t to = placement_.rank_of(place);
    const int32_t from = placement_.rank_of(other);
    const int32_t coming = placement_.expert_at(other);
    const int32_t going = placement_.expert_at(place);
    if (coming == kVacant || holds(to, coming) || holds(from, going)) return {};
    const double moved = load_each(coming) - load_each(going);
    const int64_t reads = going == kVacant ? 1 : 2;
    const double gain = 2 * moved * (loads_[from] - loads_[to] - moved);
    return {place, coming, other, reads, gain / static_cast<double>(reads)};
  }

  // `place` is spare.
  Change copy(int64_t place, int32_t expert) const {
    const int32_t to = placement_.rank_of(place);
    const int32_t dropped = placement_.expert_at(place);
    if (holds(to, expert)) return {};
    double gain = 0;
    for (int64_t rank = 0; rank < placement_.ranks(); ++rank) {
      double load = loads_[rank];
      if (holds(rank, dropped)) {
        load += (rank == to ? 0 : load_each(dropped, -1)) - load_each(dropped);
      }
      if (holds(rank, expert)) load += load_each(expert, 1) - load_each(expert);
      if (rank == to) load += load_each(expert, 1);
      gain += loads_[rank] * loads_[rank] - load * load;
    }
    return {.place = place, .expert = expert, .gain = gain};
  }

  ExpertPlacement placement_;
  std::span<const double> expert_loads_;
  std::vector<double> loads_;  // of the ranks
  int64_t reads_left_;
};

}  // namespace

ExpertPlacement improve_placement(const ExpertPlacement& current,
                                  std::span<const double> expert_loads, int64_t most_reads) {
  const double mean = std::accumulate(expert_loads.begin(), expert_loads.end(), 0.0) /
                      static_cast<double>(current.ranks());
  Search plain(current, expert_loads, most_reads);
  const double before = plain.most_load();
  // By chance alone, a count strays from its mean by about the square root of that.
  if (before - mean <= std::max(kExcessToStart * mean, 3 * std::sqrt(mean))) return current;

  Search copying = plain;
  copying.copy_heaviest();
  for (Search* search : {&plain, &copying}) search->even_out((1 + kExcessToStop) * mean);
  const Search& best = copying.most_load() < plain.most_load() ? copying : plain;
  return best.most_load() < before - kLeastImprovement * mean ? best.placement() : current;
}

}  // namespace tacit
