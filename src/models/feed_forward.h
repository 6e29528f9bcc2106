#pragma once

#include <optional>
#include <vector>

#include "models/weights.h"

namespace tacit {

// The feed-forward half of all layers: dense MLPs, or routed experts beside a shared one.
class FeedForwardLayers {
 public:
  FeedForwardLayers(const ModelConfig& config, const Weights& weights, int64_t most_rows);

  // Adds a layer's result for the normed rows `in` to `residual`.
  void forward(Ops& ops, int64_t layer, Rows in, Rows residual) const;

 private:
  struct Experts {
    const Matrix* router = nullptr;
    Vector router_bias;
    GatedMlp routed;
  };

  struct Layer {
    std::optional<GatedMlp> shared;  // the MLP that every row uses
    std::optional<Experts> experts;
  };

  std::optional<ExpertsConfig> config_;
  std::vector<Layer> layers_;
  Rows router_logits_;
  Routing routing_;
};

}  // namespace tacit
