#pragma once

#include "backend/backend.h"
#include "backend/cuda/kernels/weights.h"

namespace tacit::cuda {

struct GpuMatrix : Matrix {
  GpuMatrix(Tensor stored, MatrixUse matrix_use, bool float32);

  Tensor tensor;
  MatrixUse use;
  bool exact;       // its products are in float32
  Weights weights;  // for products
  Weights rows;     // for lookups, in kStored form

  // The first `resident` matrices of the stack are on the card. If that is not all, `on_host` is
  // the whole stack in the back end that runs the others.
  int64_t resident = 0;
  const Matrix* on_host = nullptr;
};

inline const GpuMatrix& on_gpu(const Matrix& matrix) {
  return static_cast<const GpuMatrix&>(matrix);
}

}  // namespace tacit::cuda
