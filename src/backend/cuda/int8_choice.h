#pragma once

#include <deque>
#include <set>

#include "backend/create.h"
#include "backend/cuda/gpu_matrix.h"
#include "base/function_ref.h"

namespace tacit::cuda {

// The seconds that one product takes in each way, on the slowest rank.
struct ProductTimes {
  double bf16 = 0;
  double int8 = 0;
};

// Which products round their inputs to int8. All ranks have the same winners of the race.
class Int8Choice {
 public:
  // Unless int8 is forced, a product needs so many inputs, or storing its results takes most of its
  // time, and so many outputs for each input, or rounding does.
  static constexpr int64_t kLeastWidth = 2048;

  explicit Int8Choice(const BackendOptions& options);

  // On every rank, for steps of up to `most_rows`: races each type that the choice is open for.
  void decide(const std::deque<GpuMatrix>& matrices, int64_t most_rows, RankGroup& group,
              FunctionRef<ProductTimes(WeightType)> race);

  bool may_use(const Weights& weights) const;  // whatever the race says
  bool has_type(const Weights& weights) const;

  // In a step of `rows`, each of which is multiplied by `outputs` rows of weights in all.
  bool suits(const Weights& weights, int64_t rows, int64_t outputs) const;

  struct MlpInputs {
    bool in = false;     // of the gate and up matrices
    bool gated = false;  // of the down matrix
  };

  // For routed experts, the rank has `choices` of the rows' choices on average.
  MlpInputs for_mlp(const GatedMlp& mlp, int64_t rows) const { return for_mlp(mlp, rows, rows); }
  MlpInputs for_mlp(const GatedMlp& mlp, int64_t rows, int64_t choices) const;

 private:
  Int8Prefill setting_;
  std::set<WeightType> winners_;
};

}  // namespace tacit::cuda
