#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/tensor.h"

// Tensors that are made of other tensors. Each reads its parts only when it is read.
namespace tacit {

// `matrices` have one shape. Throws an Error if their types differ.
Tensor stack_matrices(std::string name, std::vector<Tensor> matrices);

// One matrix of the rows of all the `parts`. They have one type and shape, though the last may be
// shorter, and no scales.
Tensor join_matrices(std::string name, std::vector<Tensor> parts);

// Cuts the rows of `whole` into `count` equal matrices, and keeps `rows` rows of each from
// `first_row` on.
Tensor slice_matrices(const Tensor& whole, int64_t count, int64_t first_row, int64_t rows);

// The rows of slice_matrices() of one matrix, as one matrix again.
Tensor as_one_matrix(Tensor slices);

// Blocks run along rows, so a quantised stack becomes F32, which alone holds its values exactly.
Tensor transpose_matrices(const Tensor& stack);

}  // namespace tacit
