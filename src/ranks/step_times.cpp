#include "ranks/step_times.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tacit::ranks {

std::vector<double> collective_seconds(std::span<const OpEvent> events) {
  std::vector<double> seconds;
  for (const OpEvent& event : events) {
    if (!is_collective(event.kind)) continue;
    seconds.push_back(std::chrono::duration<double>(event.end - event.start).count());
  }
  return seconds;
}

std::vector<TimeSplit> split_time(std::span<const StepTimes> ranks, double seconds) {
  std::vector<double> shortest = ranks.front().collectives;
  for (const StepTimes& rank : ranks) {
    check(rank.collectives.size() == shortest.size(), "every rank joins every collective");
    std::ranges::transform(shortest, rank.collectives, shortest.begin(), std::ranges::min);
  }
  const double collectives = std::reduce(shortest.begin(), shortest.end());
  std::vector<TimeSplit> splits;
  for (const StepTimes& rank : ranks) {
    const double compute =
        rank.busy - std::reduce(rank.collectives.begin(), rank.collectives.end());
    splits.push_back({compute, collectives, std::max(0.0, seconds - compute - collectives)});
  }
  return splits;
}

}  // namespace tacit::ranks
