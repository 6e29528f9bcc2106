#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "backend/create.h"

namespace tacit::test {

// Recovers the weights of a matrix from its products with each unit vector, `batch` at a time.
inline std::vector<float> weights_from_products(const BackendOptions& options, const Tensor& tensor,
                                                float unit, int64_t batch) {
  const auto backend = create_backend(options);
  const Matrix* matrix = backend->declare_matrix(tensor, MatrixUse::kProduct);
  backend->load(0, {});
  const Rows in = backend->allocate_rows(batch, matrix->inputs);
  const Rows out = backend->allocate_rows(batch, matrix->outputs);
  std::vector<float> weights(matrix->outputs * matrix->inputs);
  for (int64_t first = 0; first < matrix->inputs; first += batch) {
    std::fill_n(in.data, batch * matrix->inputs, 0.0F);
    for (int64_t row = 0; row < batch; ++row) in.row(row)[first + row] = unit;
    backend->project(in, {matrix, out});
    for (int64_t row = 0; row < batch; ++row) {
      for (int64_t output = 0; output < matrix->outputs; ++output) {
        weights[output * matrix->inputs + first + row] = out.row(row)[output] / unit;
      }
    }
  }
  return weights;
}

// Expects the kernels of every instruction set to use these weights: exactly in float32, and
// otherwise to within the rounding of a float, as large as the largest of each 32.
inline void expect_kernels_use(const Tensor& tensor, const std::vector<float>& expected) {
  for (const std::string& isa : available_isas()) {
    SCOPED_TRACE(tensor.name + " on " + isa);
    EXPECT_EQ(weights_from_products({Precision::kFloat32, 1, isa}, tensor, 1, 32), expected);
    for (const int64_t batch : {2, 32}) {
      // 127 is a number that int8 activations hold exactly.
      const auto weights = weights_from_products({Precision::kAuto, 1, isa}, tensor, 127, batch);
      for (size_t first = 0; first < expected.size(); first += 32) {
        float largest = 0;
        for (size_t i = first; i < first + 32; ++i)
          largest = std::max(largest, std::abs(expected[i]));
        for (size_t i = first; i < first + 32; ++i) {
          ASSERT_NEAR(weights[i], expected[i], 1e-6 * largest) << "at " << i << ", batch " << batch;
        }
      }
    }
  }
}

}  // namespace tacit::test
