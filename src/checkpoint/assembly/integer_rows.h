#pragma once

#include <cstdint>
#include <optional>

#include "checkpoint/tensor.h"

namespace tacit {

// A matrix of INT4 with zero points, or of INT8. A value is (code - zero) * scale, with a zero and
// a scale for each group of columns in a row. Words are of 32 bits, and filled from their low end.
struct IntegerMatrix {
  enum class Layout {
    // compressed-tensors. Codes [rows][words] and scales [rows][groups]. Zeros, if there are any,
    // are [words of rows][groups].
    kRows,
    // The same, but each code and zero is a signed byte.
    kSignedRows,
    // Codes [words of columns][rows], scales [groups][rows] and zeros [groups][words of rows].
    kGptq,
    kGptqLessOne,  // a 1 in each field has been taken from every word of zeros
    // As kGptq, but the codes are [columns][words of rows], and a word has its even rows first.
    kAwq,
  };

  Layout layout = Layout::kRows;
  int bits = 4;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t group = 0;  // the last may be cut short
  Tensor codes;
  Tensor scales;
  std::optional<Tensor> zeros;          // without them, the middle code stands for zero
  std::optional<Tensor> column_groups;  // GPTQ's g_idx
};

// The same values as rows of blocks, or as floats if no block type can hold them. The sizes of the
// tensors must have been checked. Reading throws an Error that names the tensor if the columns turn
// out to be reordered, or INT8 not to be symmetric.
Tensor join_integers(const IntegerMatrix& matrix);

}  // namespace tacit
