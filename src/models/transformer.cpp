#include "models/transformer.h"

#include "models/split_rows.h"

namespace tacit {
namespace {

// Such a layer needs the rows of the step, and not only those that give logits.
bool last_layer_routes_by_token(const ModelConfig& config) {
  return config.experts && config.experts->hashed_layers >= std::ssize(config.layers);
}

int64_t most_own_rows(StepLimits limits, const Parallelism& parallelism) {
  return limits.split ? SplitPass::most_own_rows(limits.rows, parallelism.ranks()) : 0;
}

}  // namespace

Transformer::Transformer(const ModelConfig& config, const Weights& weights, StepLimits limits,
                         ExpertTracking tracking)
    : parallelism_(weights.backend().parallelism()),
      tables_(config, weights),
      normed_(weights.backend().allocate_rows(limits.rows, config.hidden)),
      streams_(make_residual(config, weights, limits.rows)),
      decoder_(config, weights, config.layers,
               {.normed = normed_,
                .feed_forward_rows = limits.rows,
                .output_rows = limits.output_rows,
                .own_rows = most_own_rows(limits, parallelism_),
                .tracking = tracking,
                .residual = streams_.get()}),
      keeps_states_(last_layer_routes_by_token(config)),
      residual_(weights.backend().allocate_rows(limits.rows, streams_->width())),
      own_residual_(
          weights.backend().allocate_rows(most_own_rows(limits, parallelism_), config.hidden)),
      output_residual_(weights.backend().allocate_rows(limits.output_rows, streams_->width())),
      logits_(weights.backend().allocate_rows(limits.output_rows, config.vocabulary)) {}

void Transformer::forward(Ops& ops, StepShape shape) const {
  const Rows logits = logits_.first(shape.output_rows);
  Rows x = residual_.first(shape.rows);
  shape.split ? run_split_layers(ops, shape, x) : run_layers(ops, shape, x);
  if (!keeps_states_) {
    // Nothing after this reaches the cache, so only the rows that need logits go on.
    if (logits.count == 0) return;
    x = gather_outputs(ops, x, logits.count);
  }
  decoder_.feed_forward(ops, decoder_.size() - 1, x);
  streams_->finish(ops, x, normed_.first(x.count));
  x = normed_.first(x.count);
  if (keeps_states_) {
    if (logits.count == 0) return;
    x = gather_outputs(ops, x, logits.count);
  }
  tables_.compute_logits(ops, x, logits);
}

void Transformer::run_layers(Ops& ops, StepShape shape, Rows x) const {
  tables_.embed(ops, streams_->update(x));
  streams_->start(ops, x);
  for (int64_t layer = 0; layer < decoder_.size(); ++layer) {
    const bool is_last = layer + 1 == decoder_.size();
    if (!is_last || keeps_states_ || shape.output_rows == x.count) {
      decoder_.expect_experts(ops, layer, x);
    }
    decoder_.mix(ops, layer, x);
    decoder_.keep_outputs(ops, layer, shape);
    if (!is_last) decoder_.feed_forward(ops, layer, x);
  }
}

void Transformer::run_split_layers(Ops& ops, StepShape shape, Rows x) const {
  const bool goes_on = keeps_states_ || shape.output_rows > 0;
  SplitPass{parallelism_, tables_, decoder_, own_residual_, x, goes_on}.run(ops);
}

Rows Transformer::gather_outputs(Ops& ops, Rows rows, int64_t outputs) const {
  const Rows gathered = output_residual_.first(outputs).columns(0, rows.width);
  ops.enqueue(op::GatherOutputs{rows, gathered});
  return gathered;
}

Transformer::Ends Transformer::share_ends() {
  keeps_states_ = true;
  return {&tables_, normed_};
}

}  // namespace tacit
