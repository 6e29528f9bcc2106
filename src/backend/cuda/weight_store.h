#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "backend/cuda/gpu_matrix.h"
#include "backend/cuda/uploader.h"

namespace tacit::cuda {

// The matrices of a model, and the memory that holds those that are on the card.
class WeightStore {
 public:
  GpuMatrix& declare(const Tensor& tensor, MatrixUse use, bool float32);

  const std::deque<GpuMatrix>& matrices() const { return matrices_; }
  std::deque<GpuMatrix>& matrices() { return matrices_; }

  // On the card, if all were there.
  int64_t bytes() const;
  std::vector<MatrixSize> sizes() const;

  // Of the widest table for lookups, or 0.
  int64_t embedding_width() const;

  int64_t loaded_bytes() const { return arena_.size(); }
  int64_t pinned_bytes() const { return pinned_arena_.size(); }

  // Of the matrices that stay on the card.
  int64_t resident_stored_bytes() const;

  // `done` is told of stored bytes as they are read.
  void load(Stream& stream, Uploader& uploader, bool pins_tables, FunctionRef<void(int64_t)> done);

  // As Backend::replace_matrices(), for the matrices that are on the card.
  void replace(Stream& stream, Uploader& uploader, const Matrix& stack, const Tensor& tensor,
               std::span<const int64_t> changed);

 private:
  std::deque<GpuMatrix> matrices_;
  Memory arena_;
  Memory pinned_arena_;
};

}  // namespace tacit::cuda
