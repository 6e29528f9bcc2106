// Multi-token prediction: one more decoder layer, whose row i takes the target's final state at
// position i and the token at i + 1, and guesses the token at i + 2.

#include <utility>

#include "backend/dispatch.h"
#include "backend/draft_chains.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "checkpoint/model_source.h"
#include "models/draft_model.h"
#include "models/transformer.h"

namespace tacit {
namespace {

class MtpLayer final : public DraftModel {
 public:
  // `own` are the weights of the layer after the target's last.
  MtpLayer(const ModelConfig& config, const Weights& weights, const Weights& own, StepLimits limits,
           Transformer::Ends target)
      : backend_(weights.backend()),
        target_(target),
        epsilon_(config.norm_epsilon),
        mix_(own.matrix("nextn.eh_proj", {config.hidden, 2 * config.hidden})),
        token_norm_(own.vector("nextn.enorm", config.hidden)),
        state_norm_(own.vector("nextn.hnorm", config.hidden)),
        stream_(make_one_stream(config, own.vector("nextn.shared_head_norm", config.hidden))),
        decoder_(config, weights, {&*config.mtp_layer, 1},
                 {.first_number = std::ssize(config.layers),
                  .normed = backend_.allocate_rows(limits.rows, config.hidden),
                  .feed_forward_rows = limits.output_rows,
                  .residual = stream_.get()}),
        inputs_(backend_.allocate_rows(limits.rows, 2 * config.hidden)),
        residual_(backend_.allocate_rows(limits.rows, config.hidden)),
        guessed_(backend_.allocate_rows(limits.rows, config.hidden)),
        logits_(backend_.allocate_rows(limits.output_rows, config.vocabulary)) {
    require_ops(backend_, [&](Ops& ops) { run_layer(ops, residual_.first(limits.output_rows)); });
  }

  int32_t lag() const override { return 1; }

  void follow(const Step& step, std::span<const TokenId> next_tokens) override {
    followed_ = step;
    followed_.tokens.assign(next_tokens.begin(), next_tokens.end());
    followed_.output_rows.clear();
    backend_.begin_step(followed_);
    write_cache(step.rows());
  }

  Rows guess(const Step& step, std::span<const int64_t> sources, bool chained) override {
    backend_.begin_step(step);
    const Rows states = chained ? guessed_ : target_.states;
    for (int64_t first = 0, end = 1; first < step.rows(); first = end++) {
      while (end < step.rows() && sources[end] == sources[end - 1] + 1) ++end;
      take_states(states.slice(sources[first], end - first), first);
    }
    if (!chained) guessed_rows_ = 0;
    guessed_rows_ += step.rows();
    return compute_logits(guessed_.slice(guessed_rows_ - step.rows(), step.rows()));
  }

  ChainPasses chain_passes() {
    return {.guess =
                [this](int64_t rows, bool first) {
                  const Rows states = guessed_.first(rows);
                  if (first) backend_.enqueue(op::GatherOutputs{target_.states, states});
                  take_states(states, 0);
                  return compute_logits(states);
                },
            .follow = [this](int64_t rows) { write_cache(rows); }};
  }

 private:
  void write_cache(int64_t rows) {
    take_states(target_.states.first(rows), 0);
    decoder_.write_cache(backend_, 0, mix_inputs(rows));
  }

  // From the states that have been taken.
  Rows compute_logits(Rows final_states) {
    const Rows x = mix_inputs(final_states.count);
    run_layer(backend_, x);
    stream_->finish(backend_, x, final_states);
    target_.tables->compute_logits(backend_, final_states, logits_.first(x.count));
    return logits_.first(x.count);
  }

  void run_layer(Ops& ops, Rows x) const {
    decoder_.mix(ops, 0, x);
    decoder_.feed_forward(ops, 0, x);
  }

  void take_states(Rows states, int64_t first_row) {
    const Rows out = inputs_.slice(first_row, states.count).columns(states.width, states.width);
    backend_.enqueue(op::RmsNorm{states, state_norm_, epsilon_, out});
  }

  Rows mix_inputs(int64_t rows) {
    const Rows x = residual_.first(rows);
    target_.tables->embed(backend_, x);
    backend_.enqueue(
        op::RmsNorm{x, token_norm_, epsilon_, inputs_.first(rows).columns(0, x.width)});
    backend_.project(inputs_.first(rows), {mix_, x});
    return x;
  }

  Backend& backend_;
  Transformer::Ends target_;
  float epsilon_;
  const Matrix* mix_;
  Vector token_norm_;
  Vector state_norm_;
  std::unique_ptr<Residual> stream_;
  Decoder decoder_;

  Rows inputs_;  // the token's embedding, then the state
  Rows residual_;
  Rows guessed_;  // the final states of its own guesses
  int64_t guessed_rows_ = 0;
  Rows logits_;
  Step followed_;
};

std::unique_ptr<MtpLayer> declare(const ModelSource& source, Backend& backend, StepLimits limits,
                                  Transformer::Ends target) {
  const ModelConfig& config = source.config();
  if (!config.mtp_layer) fail("{} models have none", config.architecture);
  const Weights weights(source, backend);
  return std::make_unique<MtpLayer>(config, weights, weights.layer(std::ssize(config.layers)),
                                    limits, target);
}

}  // namespace

std::unique_ptr<DraftModel> make_mtp_layer(const ModelSource& source, ModelRunner& target,
                                           std::vector<int32_t> chain_lengths) {
  std::unique_ptr<MtpLayer> layer =
      declare(source, target.backend(), target.limits(), target.model().share_ends());
  // Not by the back end's sizes, as one rank may have no part of a state.
  const ModelConfig& config = source.config();
  if (!config.linear_attention && !config.compressed_attention && !config.ngrams) {
    target.declare_chains(std::move(chain_lengths), layer->chain_passes());
  }
  return layer;
}

// A back end cannot take back what has been declared, so this tries on one of its own.
std::optional<std::string> why_no_mtp_layer(const ModelSource& source) {
  try {
    ReferenceBackend backend({.threads = 1});
    declare(source, backend, {1, 1}, {});
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace tacit
