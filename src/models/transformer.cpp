#include "models/transformer.h"

namespace tacit {

Transformer::Transformer(const ModelConfig& config, const Weights& weights, StepLimits limits,
                         ExpertTracking tracking)
    : epsilon_(config.norm_epsilon),
      tables_(config, weights),
      normed_(weights.backend().allocate_rows(limits.rows, config.hidden)),
      decoder_(config, weights, config.layers,
               {.normed = normed_, .feed_forward_rows = limits.rows, .tracking = tracking}),
      output_norm_(weights.vector("output_norm", config.hidden)),
      residual_(weights.backend().allocate_rows(limits.rows, config.hidden)),
      output_residual_(weights.backend().allocate_rows(limits.output_rows, config.hidden)),
      logits_(weights.backend().allocate_rows(limits.output_rows, config.vocabulary)) {}

void Transformer::forward(Ops& ops, StepShape shape) const {
  const Rows logits = logits_.first(shape.output_rows);
  Rows x = residual_.first(shape.rows);

  tables_.embed(ops, x);
  for (int64_t layer = 0; layer < decoder_.size(); ++layer) {
    decoder_.mix(ops, layer, x);
    if (layer + 1 == decoder_.size() && !keeps_states_) {
      // Nothing after this reaches the cache, so only the rows that need logits go on.
      if (logits.count == 0) return;
      ops.enqueue(op::GatherOutputs{x, output_residual_.first(logits.count)});
      x = output_residual_.first(logits.count);
    }
    decoder_.feed_forward(ops, layer, x);
  }
  ops.enqueue(op::RmsNorm{x, output_norm_, epsilon_, normed_.first(x.count)});
  x = normed_.first(x.count);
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
