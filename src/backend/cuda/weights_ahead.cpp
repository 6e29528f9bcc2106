#include "backend/cuda/weights_ahead.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/gpu_matrix.h"

namespace tacit::cuda {
namespace {

void append_dense_matrices(const Op& op, std::vector<const Matrix*>& matrices) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) {
    for (const Projection& projection : linear->projections) matrices.push_back(projection.weights);
  } else if (const auto* mla = std::get_if<op::Mla>(&op)) {
    matrices.insert(matrices.end(), {mla->attention.key_up, mla->attention.value_up});
  } else if (const auto* dense = std::get_if<op::FeedForward>(&op)) {
    matrices.insert(matrices.end(), {dense->mlp.gate, dense->mlp.up, dense->mlp.down});
  }
}

}  // namespace

// The rest of the L2 cache is for what streams through it before the weights are used.
void WeightsAhead::set_wait(const Card& card, double seconds) {
  most_bytes_ = static_cast<int64_t>(std::min(seconds * card.bytes_a_second, card.l2_bytes / 3.0));
}

void WeightsAhead::note(const Op& op) {
  const auto* norm = std::get_if<op::RmsNorm>(&op);
  if (is_collective(kind_of(op))) {
    follows_sum_ = std::holds_alternative<op::AllReduce>(op);
    learning_ = nullptr;
  } else if (norm != nullptr && std::exchange(follows_sum_, false)) {
    const auto [entry, is_new] = followers_.try_emplace(norm->weight.data);
    if (is_new) learning_ = &entry->second;
  } else if (learning_ != nullptr) {
    append_dense_matrices(op, *learning_);
  }
}

FetchedWeights WeightsAhead::after(const float* norm_weight) const {
  FetchedWeights fetched;
  const auto found = followers_.find(norm_weight);
  if (found == followers_.end()) return fetched;
  int64_t left = most_bytes_;
  size_t pieces = 0;
  for (const Matrix* matrix : found->second) {
    const Weights& weights = on_gpu(*matrix).weights;
    const int64_t bytes = std::min(matrix->count * weights.matrix_bytes, left);
    if (bytes == 0 || pieces == fetched.pieces.size()) continue;
    fetched.pieces[pieces++] = {weights.data, static_cast<int32_t>(bytes)};
    left -= bytes;
  }
  return fetched;
}

}  // namespace tacit::cuda
