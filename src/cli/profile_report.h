#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/profiler.h"
#include "ranks/step_times.h"

namespace tacit {

struct ProfiledPhase {
  std::string name;
  int64_t steps = 0;
  int64_t tokens = 0;
  double seconds = 0;           // the ops, and everything between them
  std::vector<OpEvent> events;  // rank 0's
  std::vector<ranks::TimeSplit> ranks;
};

// A table for each phase, slowest op first. An op's share of the ceiling is the time that its bytes
// or its multiply-adds would take at the ceiling, whichever is longer, over the time that it took.
// With several ranks, a second table splits each one's time.
std::string format_profile(std::span<const ProfiledPhase> phases, const Ceilings& ceilings);

// Every op as an event in the Trace Event format, which Perfetto opens.
std::string format_trace(std::span<const ProfiledPhase> phases);

}  // namespace tacit
