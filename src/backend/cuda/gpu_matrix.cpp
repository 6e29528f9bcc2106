#include "backend/cuda/gpu_matrix.h"

#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "checkpoint/transform.h"

namespace tacit::cuda {
namespace {

// Routers and the like are small, and their fast kernels read only these two types.
Tensor as_kept(Tensor tensor, MatrixUse use) {
  if (use != MatrixUse::kFloatProduct || Weights{.type = tensor.type}.is_plain()) return tensor;
  return transform_values(tensor, [](float value) { return value; });
}

// A rank's part of an expert may be far narrower than a tile, whose padding would then take room
// from other experts.
Form form_for(WeightType type, int64_t inputs, MatrixUse use) {
  const Form form = packed_form(type);
  const bool wastes = round_up(inputs, tile_shape(form).columns()) > inputs + inputs / 8;
  return form == Form::kLowBit && use == MatrixUse::kExperts && wastes ? Form::kStored : form;
}

}  // namespace

GpuMatrix::GpuMatrix(Tensor stored, MatrixUse matrix_use, bool float32)
    : tensor(as_kept(std::move(stored), matrix_use)),
      use(matrix_use),
      exact(float32 || use == MatrixUse::kFloatProduct) {
  const Shape& shape = tensor.shape;
  check(shape.size() == 2 || shape.size() == 3, "a matrix has two or three dimensions");
  name = tensor.name;
  type = tensor.type;
  count = resident = shape.size() == 3 ? shape[0] : 1;
  outputs = shape[shape.size() - 2];
  inputs = shape.back();
  rows = {.matrix_bytes = outputs * tensor.row_bytes(),
          .row_bytes = static_cast<int32_t>(tensor.row_bytes()),
          .outputs = static_cast<int32_t>(outputs),
          .inputs = static_cast<int32_t>(inputs),
          .type = type};
  weights = rows;
  if (exact || use == MatrixUse::kLookup) return;
  weights.form = form_for(type, inputs, use);
  weights.tiles = static_cast<int32_t>(divide_up(inputs, tile_shape(weights.form).columns()));
  if (weights.form == Form::kStored) return;
  weights.strip_bytes = weights.tiles * tile_bytes(type);
  weights.matrix_bytes = int64_t{weights.strips()} * weights.strip_bytes;
}

}  // namespace tacit::cuda
