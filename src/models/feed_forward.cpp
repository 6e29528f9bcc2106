#include "models/feed_forward.h"

#include <string>

namespace tacit {
namespace {

GatedMlp declare_mlp(const Weights& weights, const std::string& suffix, int64_t hidden,
                     int64_t whole_width) {
  const Share width = weights.share_of_width("ffn_down" + suffix, {hidden, whole_width});
  return {.gate = weights.matrix("ffn_gate" + suffix, {width, hidden}),
          .up = weights.matrix("ffn_up" + suffix, {width, hidden}),
          .down = weights.matrix("ffn_down" + suffix, {hidden, width})};
}

}  // namespace

FeedForwardLayers::FeedForwardLayers(const ModelConfig& config, const Weights& weights,
                                     int64_t most_rows, ExpertTracking tracking)
    : config_(config.experts), layers_(config.layers) {
  const int64_t hidden = config.hidden;
  const int64_t dense_layers = config_ ? config_->leading_dense_layers : config.layers;
  if (dense_layers < config.layers) routed_.emplace(config, weights, tracking);
  for (int64_t index = 0; index < config.layers; ++index) {
    const Weights own = weights.layer(index);
    Layer& layer = layers_[index];
    if (index < dense_layers) {
      layer.shared = declare_mlp(own, "", hidden, config.dense_width);
      continue;
    }
    if (config_->shared_width > 0) {
      layer.shared = declare_mlp(own, "_shexp", hidden, config_->shared_width);
    }
    if (routed_->layers()[index - dense_layers].stacks.gate == nullptr) continue;
    layer.router = own.matrix("ffn_gate_inp", {config_->count, hidden}, MatrixUse::kFloatProduct);
    if (config_->biased) layer.router_bias = own.bias("exp_probs_b", config_->count);
  }
  if (!routed_) return;
  Backend& backend = weights.backend();
  router_logits_ = backend.allocate_rows(most_rows, config_->count);
  routing_ = {.experts = backend.allocate_array<int32_t>(most_rows * config_->used),
              .weights = backend.allocate_array<float>(most_rows * config_->used),
              .used = config_->used};
}

void FeedForwardLayers::forward(Ops& ops, int64_t layer, Rows in, Rows residual) const {
  const Layer& own = layers_[layer];
  ops.enqueue(op::BeginSum{residual});
  std::optional<op::StartExperts> started;
  if (own.router != nullptr) started = start_experts(ops, layer, in);
  if (own.shared.gate != nullptr) ops.enqueue(op::FeedForward{in, own.shared, residual});
  if (started) ops.enqueue(op::JoinExperts{*started, residual});
  ops.enqueue(op::AllReduce{residual});
}

op::StartExperts FeedForwardLayers::start_experts(Ops& ops, int64_t layer, Rows in) const {
  const RoutedExperts::Layer& experts = routed_->layers()[layer - config_->leading_dense_layers];
  const Rows logits = router_logits_.first(in.count);
  Routing routing = routing_;
  routing.places = experts.places;
  ops.project(in, {layers_[layer].router, logits});
  ops.enqueue(op::Route{logits, layers_[layer].router_bias, *config_, routing});
  const op::StartExperts started{in, experts.stacks, routing};
  ops.enqueue(started);
  return started;
}

}  // namespace tacit
