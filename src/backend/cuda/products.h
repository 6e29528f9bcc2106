#pragma once

#include <span>

#include "backend/cuda/gpu_matrix.h"
#include "backend/cuda/int8_choice.h"
#include "backend/cuda/kernels/int8_product.h"
#include "backend/cuda/row_ops.h"

namespace tacit::cuda {

Target target_of(const Projection& projection);

// Multiplies each head of `rows` rows by its own matrix. Either output may be null.
Product product_by_head(const Staged& in, int64_t rows, const Matrix& matrix, const Staged& out,
                        const Staged& staged);

// What reserve_gated() has made room for in float32.
inline Rows as_rows(const Staged& staged, int64_t count, int64_t width) {
  return {static_cast<float*>(staged.data), count, width, staged.stride};
}

// Chooses the kernels for products, and launches them.
class Products {
 public:
  // A bound on the partial sums of a split product, which has no more blocks than run at once.
  static constexpr int64_t kPartialBytes = 32 << 20;

  Products(Context& context, RowOps& row_ops, const Int8Choice& int8)
      : context_(context), row_ops_(row_ops), int8_(int8) {}

  const Int8Choice& int8() const { return int8_; }

  void linear(Rows in, std::span<const Projection> projections);
  void feed_forward(Rows in, const GatedMlp& mlp, Rows sum, Rows gate);

  // Plainly or by head.
  void multiply(const Product& product, const ExactProduct& beside = {});

  // The most rows for a group of choices, where an expert has `rows_each` on average.
  int group_rows(const GatedMlp& experts, double rows_each) const;

  // A product by expert, in groups of that size. A row uses `used` experts.
  void by_expert(const Product& product, int group_rows, int64_t used);

  // `in` as multiply_int8() reads it. Valid until the next call.
  Staged round(Rows in, ChosenRows chosen = {});

  // Plainly, or by expert in groups of kInt8BlockRows.
  void multiply_int8(const Product& product);

  // Room for a gated product's results. They stay in float32 if they are to be rounded to int8.
  Staged reserve_gated(Scratch& scratch, int64_t rows, int64_t width, bool for_int8) const;

 private:
  bool linear_in_int8(Rows in, std::span<const Projection> projections);
  bool suits_wide(const Product& product) const;
  bool may_share_launch(const Product& together, const Product& added) const;
  void multiply_floats(const Product& product);
  void narrow(NarrowProduct job, int rows, int64_t matrices);
  WideProduct with_partials(WideProduct job);

  Context& context_;
  RowOps& row_ops_;
  const Int8Choice& int8_;
  Scratch rounded_;
  Scratch gated_;
  Scratch partials_;
};

}  // namespace tacit::cuda
