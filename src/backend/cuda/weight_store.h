#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "backend/cuda/gpu_matrix.h"
#include "backend/cuda/uploader.h"

namespace tacit::cuda {

// The matrices of a model: which of them go on the card, and the memory that holds those.
class WeightStore {
 public:
  GpuMatrix& declare(const Tensor& tensor, MatrixUse use, bool float32);

  const std::deque<GpuMatrix>& matrices() const { return matrices_; }

  // On the card, if all were there.
  int64_t bytes() const;
  int64_t expert_bytes() const;

  // Of the routed experts of each layer that has any.
  std::vector<int64_t> expert_layer_bytes() const;

  // Keeps as many routed experts as fit, filling layer after layer, since a layer that is all on
  // the card never waits for the host. Returns the stacks that are not all kept.
  std::vector<GpuMatrix*> place_experts(int64_t budget_bytes);

  // Of the matrices that stay on the card.
  int64_t resident_stored_bytes() const;

  // `done` is told of stored bytes as they are read.
  void load(Stream& stream, Uploader& uploader, FunctionRef<void(int64_t)> done);

  // As Backend::replace_matrices(), for the matrices that are on the card.
  void replace(Stream& stream, Uploader& uploader, const Matrix& stack, const Tensor& tensor,
               std::span<const int64_t> changed);

 private:
  std::deque<GpuMatrix> matrices_;
  Memory arena_;
};

}  // namespace tacit::cuda
