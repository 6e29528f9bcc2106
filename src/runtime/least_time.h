#pragma once

#include <functional>
#include <numeric>

#include "backend/work.h"

namespace tacit {

// The seconds that some work takes at a device's ceilings. The two overlap, so the longer counts.
struct LeastTime {
  double reading = 0;
  double multiplying = 0;
};

inline LeastTime least_time(const Work& work, const Ceilings& ceilings) {
  return {.reading = work.bytes / ceilings.bytes,
          .multiplying = std::transform_reduce(work.multiply_adds.begin(), work.multiply_adds.end(),
                                               ceilings.multiply_adds.begin(), 0.0, std::plus(),
                                               std::divides())};
}

}  // namespace tacit
