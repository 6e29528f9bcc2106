#pragma once

#include <memory>

#include "models/weights.h"

namespace tacit {

// The attention of all layers of a model: their weights and cache streams, and the activations that
// they share. Ranks share them by heads.
class AttentionLayers {
 public:
  virtual ~AttentionLayers() = default;

  // Adds a layer's attention over `in`, the step's normed rows, to `residual`. Layers run in order.
  virtual void forward(Ops& ops, int64_t layer, Rows in, Rows residual) const = 0;

  // For when only the layer's cache entries are needed. It may still change `residual`.
  virtual void write_cache(Ops& ops, int64_t layer, Rows in, Rows residual) const {
    forward(ops, layer, in, residual);
  }
};

// Llama and Qwen.
std::unique_ptr<AttentionLayers> make_grouped_attention(const ModelConfig& config,
                                                        const Weights& weights, int64_t most_rows);

// GLM, DeepSeek and Kimi.
std::unique_ptr<AttentionLayers> make_latent_attention(const ModelConfig& config,
                                                       const Weights& weights, int64_t most_rows);

}  // namespace tacit
