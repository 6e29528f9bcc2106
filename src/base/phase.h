#pragma once

#include <optional>
#include <string>

// What the process is busy with while it starts, for those who watch it from outside. Safe to use
// from several threads at once.
namespace tacit {

struct Phase {
  bool operator==(const Phase&) const = default;

  std::string name;                // such as "loading weights"
  std::optional<double> progress;  // from 0 to 1, if it can be measured
};

void enter_phase(std::string name);

// A measured job stands in for the phase until it is cleared. Progress does both.
void show_job(Phase job);
void clear_job();

Phase current_phase();

}  // namespace tacit
