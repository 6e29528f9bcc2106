#include "models/feed_forward.h"

#include <string>

namespace tacit {
namespace {

GatedMlp declare_mlp(const Weights& weights, const std::string& suffix, int64_t hidden,
                     int64_t width) {
  return {.gate = weights.matrix("ffn_gate" + suffix, {width, hidden}),
          .up = weights.matrix("ffn_up" + suffix, {width, hidden}),
          .down = weights.matrix("ffn_down" + suffix, {hidden, width})};
}

GatedMlp declare_experts(const Weights& weights, int64_t count, int64_t hidden, int64_t width) {
  return {.gate = weights.matrix("ffn_gate_exps", {count, width, hidden}, MatrixUse::kExperts),
          .up = weights.matrix("ffn_up_exps", {count, width, hidden}, MatrixUse::kExperts),
          .down = weights.matrix("ffn_down_exps", {count, hidden, width}, MatrixUse::kExperts)};
}

}  // namespace

FeedForwardLayers::FeedForwardLayers(const ModelConfig& config, const Weights& weights,
                                     int64_t most_rows)
    : config_(config.experts), layers_(config.layers) {
  const int64_t hidden = config.hidden;
  for (int64_t index = 0; index < config.layers; ++index) {
    const Weights own = weights.layer(index);
    Layer& layer = layers_[index];
    if (!config_ || index < config_->leading_dense_layers) {
      layer.shared = declare_mlp(own, "", hidden, config.dense_width);
      continue;
    }
    layer.experts = Experts{
        .router = own.matrix("ffn_gate_inp", {config_->count, hidden}, MatrixUse::kFloatProduct),
        .router_bias = config_->biased ? own.bias("exp_probs_b", config_->count) : Vector{},
        .routed = declare_experts(own, config_->count, hidden, config_->width)};
    if (config_->shared_width > 0) {
      layer.shared = declare_mlp(own, "_shexp", hidden, config_->shared_width);
    }
  }
  if (!config_) return;
  Backend& backend = weights.backend();
  router_logits_ = backend.allocate_rows(most_rows, config_->count);
  routing_ = {.experts = backend.allocate_array<int32_t>(most_rows * config_->used),
              .weights = backend.allocate_array<float>(most_rows * config_->used),
              .used = config_->used};
}

void FeedForwardLayers::forward(Ops& ops, int64_t layer, Rows in, Rows residual) const {
  const auto& [shared, experts] = layers_[layer];
  if (experts) {
    const Rows logits = router_logits_.first(in.count);
    ops.project(in, {experts->router, logits});
    ops.route(logits, experts->router_bias, *config_, routing_);
    ops.start_experts(in, experts->routed, routing_);
  }
  if (shared) ops.feed_forward(in, *shared, residual);
  if (experts) ops.join_experts(residual);
}

}  // namespace tacit
