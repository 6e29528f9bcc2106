#pragma once

#include <string>
#include <vector>

#include "runtime/forecast.h"

// What would help a model that does not fit, or whose context is cut short.
namespace tacit {

struct Remedy {
  std::vector<std::string> flags;  // to add; none if it takes other hardware
  std::string effect;              // as in "a context of 131072 tokens"
  bool is_lossy = false;
};

// Each remedy is planned in full, and is listed only if it helps. `model` is null if it was
// refused.
std::vector<Remedy> find_remedies(const PlanOptions& options, const Checkpoint& checkpoint,
                                  const PlannedModel* model);

}  // namespace tacit
