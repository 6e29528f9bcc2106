#pragma once

#include <span>
#include <vector>

#include "backend/profiler.h"

// Where the time of steps goes when ranks share them.
namespace tacit::ranks {

// One rank's record of some steps, in seconds.
struct StepTimes {
  double busy = 0;                  // inside the steps, collectives included
  std::vector<double> collectives;  // each one's, in order
};

std::vector<double> collective_seconds(std::span<const OpEvent> events);

// Seconds, which add up to the time of the steps.
struct TimeSplit {
  double compute = 0;
  double collectives = 0;
  double waiting = 0;
};

// For each rank. The rank that comes last to a collective waits for nobody, so the shortest time
// that any spent in it is the collective's own. `seconds` is the time of the steps on rank 0.
std::vector<TimeSplit> split_time(std::span<const StepTimes> ranks, double seconds);

}  // namespace tacit::ranks
