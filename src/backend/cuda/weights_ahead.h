#pragma once

#include <map>
#include <vector>

#include "backend/cuda/kernels/residual_norm.h"
#include "backend/ops.h"

namespace tacit::cuda {

// A card's memory is idle while it waits for a sum over ranks. This learns from the first pass
// which weights each sum is followed by, so that later passes can fetch them in that time. A sum is
// known by the weight of the norm after it. Routed experts are left out, as they are not yet
// chosen.
class WeightsAhead {
 public:
  // Nothing is fetched until this is called.
  void set_wait(const Card& card, double seconds);

  // For every op, in order.
  void note(const Op& op);

  FetchedWeights after(const float* norm_weight) const;

 private:
  using Matrices = std::vector<const Matrix*>;

  int64_t most_bytes_ = 0;
  std::map<const float*, Matrices> followers_;
  bool follows_sum_ = false;      // and no norm has come since
  Matrices* learning_ = nullptr;  // until the next collective
};

}  // namespace tacit::cuda
