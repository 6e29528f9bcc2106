#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/tensor.h"

// Stacks of matrices that are made of other tensors. Each reads its parts only when it is read.
namespace tacit {

// `matrices` have one shape. Throws an Error if their types differ.
Tensor stack_matrices(std::string name, std::vector<Tensor> matrices);

// Cuts the rows of `whole` into `count` equal matrices, and keeps `rows` rows of each from
// `first_row` on.
Tensor slice_matrices(const Tensor& whole, int64_t count, int64_t first_row, int64_t rows);

// Blocks run along rows, so a quantised stack becomes F32, which alone holds its values exactly.
Tensor transpose_matrices(const Tensor& stack);

}  // namespace tacit
