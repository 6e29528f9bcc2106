#pragma once

#include "backend/cuda/stream.h"
#include "backend/work.h"

namespace tacit::cuda {

// The rates of kernels that only read, only multiply tiles, and only multiply floats.
Ceilings measure_ceilings(Stream& stream);

}  // namespace tacit::cuda
