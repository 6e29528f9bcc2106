#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/arithmetic.h"
#include "checkpoint/tensor.h"

// Parts of matrices, for ranks that share a model. A part reads only its own rows of the whole, and
// only when it is read itself.
namespace tacit {

struct TensorPart {
  std::vector<int64_t> matrices;  // of a stack, in any order; {0} for a single matrix
  Range rows;                     // of each
  Range columns;                  // on the boundaries of blocks
};

// `whole` has two or three dimensions, and the result as many. The part must not be empty.
Tensor slice_tensor(const Tensor& whole, TensorPart part);

// Rows that can be assembled in part, for less work than in full.
class ColumnSource : public RowSource {
 public:
  virtual void read_columns(int64_t first, int64_t count, Range columns, std::byte* out) const = 0;
};

// As Tensor::read_rows(), for some whole blocks of each row.
void read_tensor_columns(const Tensor& tensor, int64_t first, int64_t count, Range columns,
                         std::byte* out);

// Cuts rows of a stack whose matrices have `matrix_rows` each at the matrices' ends, and calls
// body(matrix, rows within it, rows before them in the request).
template <class Body>
void for_each_matrix(int64_t first, int64_t count, int64_t matrix_rows, const Body& body) {
  for (int64_t done = 0; done < count;) {
    const int64_t row = (first + done) % matrix_rows;
    const int64_t rows = std::min(count - done, matrix_rows - row);
    body((first + done) / matrix_rows, Range{row, row + rows}, done);
    done += rows;
  }
}

}  // namespace tacit
