#pragma once

#include "backend/cpu/context.h"

namespace tacit::cpu {

// Takes about a second, and up to 1 GB of memory meanwhile.
Ceilings measure_ceilings(const Context& context);

}  // namespace tacit::cpu
