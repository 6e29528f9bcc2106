#pragma once

#include <span>

#include "backend/cuda/kernels/row_program.h"

namespace tacit::cuda {

// Shares a program out among blocks, and launches it. Instructions with the same number in `chains`
// run in order, and the others side by side.
void launch_rows(Stream& stream, RowProgram program, std::span<const int> chains, int64_t rows);

}  // namespace tacit::cuda
