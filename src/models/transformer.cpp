#include "models/transformer.h"

namespace tacit {

Transformer::Transformer(const ModelConfig& config, const Weights& weights, StepLimits limits,
                         ExpertTracking tracking)
    : epsilon_(config.norm_epsilon),
      tables_(config, weights),
      attention_(std::holds_alternative<LatentAttentionConfig>(config.attention)
                     ? make_latent_attention(config, weights, limits.rows)
                     : make_grouped_attention(config, weights, limits.rows)),
      feed_forward_(config, weights, limits.rows, tracking),
      output_norm_(weights.vector("output_norm", config.hidden)),
      residual_(weights.backend().allocate_rows(limits.rows, config.hidden)),
      output_residual_(weights.backend().allocate_rows(limits.output_rows, config.hidden)),
      normed_(weights.backend().allocate_rows(limits.rows, config.hidden)),
      logits_(weights.backend().allocate_rows(limits.output_rows, config.vocabulary)) {
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const Weights own = weights.layer(layer);
    norms_.push_back(
        {own.vector("attn_norm", config.hidden), own.vector("ffn_norm", config.hidden)});
  }
}

void Transformer::forward(Ops& ops, StepShape shape) const {
  const Rows logits = logits_.first(shape.output_rows);
  Rows x = residual_.first(shape.rows);
  const auto normed = [&](Vector weight) {
    ops.enqueue(op::RmsNorm{x, weight, epsilon_, normed_.first(x.count)});
    return normed_.first(x.count);
  };

  tables_.embed(ops, x);
  for (int64_t layer = 0; layer < std::ssize(norms_); ++layer) {
    attention_->forward(ops, layer, normed(norms_[layer].attention), x);
    if (layer + 1 == std::ssize(norms_) && !keeps_states_) {
      // Nothing after this reaches the cache, so only the rows that need logits go on.
      if (logits.count == 0) return;
      ops.enqueue(op::GatherOutputs{x, output_residual_.first(logits.count)});
      x = output_residual_.first(logits.count);
    }
    feed_forward_.forward(ops, layer, normed(norms_[layer].feed_forward), x);
  }
  x = normed(output_norm_);
  if (keeps_states_) {
    if (logits.count == 0) return;
    ops.enqueue(op::GatherOutputs{x, output_residual_.first(logits.count)});
    x = output_residual_.first(logits.count);
  }
  tables_.compute_logits(ops, x, logits);
}

Transformer::Ends Transformer::share_ends() {
  keeps_states_ = true;
  return {&tables_, normed_};
}

}  // namespace tacit
