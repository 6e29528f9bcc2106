#pragma once

#include <span>

#include "backend/cuda/gpu_matrix.h"
#include "backend/cuda/kernels/product.h"
#include "backend/cuda/row_ops.h"

namespace tacit::cuda {

Target target_of(const Projection& projection);

// Multiplies each head of `rows` rows by its own matrix. Either output may be null.
Product product_by_head(const Staged& in, int64_t rows, const Matrix& matrix, const Staged& out,
                        const Staged& staged);

// Chooses the kernels for products, and launches them.
class Products {
 public:
  // A bound on the partial sums of a split product, which has no more blocks than run at once.
  static constexpr int64_t kPartialBytes = 32 << 20;

  Products(Context& context, RowOps& row_ops) : context_(context), row_ops_(row_ops) {}

  void linear(Rows in, std::span<const Projection> projections);
  void feed_forward(Rows in, const GatedMlp& mlp, Rows sum, Rows gate);

  // Plainly or by head.
  void multiply(const Product& product, const ExactProduct& beside = {});

  // The most rows for a group of choices, where an expert has `rows_each` on average.
  int group_rows(const GatedMlp& experts, double rows_each) const;

  // A product by expert, in groups of that size. A row uses `used` experts.
  void by_expert(const Product& product, int group_rows, int64_t used);

 private:
  bool suits_wide(const Product& product) const;
  bool may_share_launch(const Product& together, const Product& added) const;
  void multiply_floats(const Product& product);
  void narrow(NarrowProduct job, int rows, int64_t matrices);
  WideProduct with_partials(WideProduct job);

  Context& context_;
  RowOps& row_ops_;
  Scratch gated_;
  Scratch partials_;
};

}  // namespace tacit::cuda
