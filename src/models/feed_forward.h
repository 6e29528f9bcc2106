#pragma once

#include <optional>
#include <vector>

#include "models/routed_experts.h"
#include "models/weights.h"

namespace tacit {

// The feed-forward half of all layers: dense MLPs, or routed experts beside a shared one.
class FeedForwardLayers {
 public:
  FeedForwardLayers(const ModelConfig& config, const Weights& weights, int64_t most_rows,
                    ExpertTracking tracking = ExpertTracking::kOff);

  // Adds a layer's result for the normed rows `in` to `residual`.
  void forward(Ops& ops, int64_t layer, Rows in, Rows residual) const;

  // Null if no layer has any.
  RoutedExperts* routed_experts() { return routed_ ? &*routed_ : nullptr; }

 private:
  // Matrices are null where the layer has none, or this rank has no part of them.
  struct Layer {
    GatedMlp shared;  // the MLP that every row uses
    const Matrix* router = nullptr;
    Vector router_bias;
  };

  op::StartExperts start_experts(Ops& ops, int64_t layer, Rows in) const;

  std::optional<ExpertsConfig> config_;
  std::optional<RoutedExperts> routed_;
  std::vector<Layer> layers_;
  Rows router_logits_;
  Routing routing_;
};

}  // namespace tacit
