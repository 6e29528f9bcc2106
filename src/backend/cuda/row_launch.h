#pragma once

#include <span>

#include "backend/cuda/kernels/row_program.h"
#include "backend/cuda/weights_ahead.h"

namespace tacit::cuda {

// Instructions with the same number in `chains` run in order, and the others side by side.
RowBlocks share_out_rows(const Card& card, RowProgram program, std::span<const int> chains,
                         int64_t rows, int least_threads);

// Does that, and launches the program.
void launch_rows(Stream& stream, const RowProgram& program, std::span<const int> chains,
                 int64_t rows, const WeightsAhead& ahead);

}  // namespace tacit::cuda
