// Multi-token prediction: one more decoder layer, whose row i takes the target's final state at
// position i and the token at i + 1, and guesses the token at i + 2.

#include <utility>

#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "checkpoint/model_source.h"
#include "models/draft_model.h"
#include "models/transformer.h"

namespace tacit {
namespace {

// It has experts and an indexer of its own, wherever the target has any.
ModelConfig config_of_one_layer(ModelConfig config) {
  auto* attention = std::get_if<LatentAttentionConfig>(&config.attention);
  if (attention == nullptr) fail("{} models have none", config.architecture);
  if (attention->indexer) attention->indexer->layer_selects = {true};
  if (config.experts) config.experts->leading_dense_layers = 0;
  config.layers = 1;
  return config;
}

class MtpLayer final : public DraftModel {
 public:
  // `weights` count their layers from this one.
  MtpLayer(const ModelConfig& config, const Weights& weights, StepLimits limits,
           Transformer::Ends target)
      : backend_(weights.backend()),
        target_(target),
        epsilon_(config.norm_epsilon),
        mix_(weights.layer(0).matrix("nextn.eh_proj", {config.hidden, 2 * config.hidden})),
        token_norm_(weights.layer(0).vector("nextn.enorm", config.hidden)),
        state_norm_(weights.layer(0).vector("nextn.hnorm", config.hidden)),
        attention_norm_(weights.layer(0).vector("attn_norm", config.hidden)),
        feed_forward_norm_(weights.layer(0).vector("ffn_norm", config.hidden)),
        output_norm_(weights.layer(0).vector("nextn.shared_head_norm", config.hidden)),
        attention_(make_latent_attention(config, weights, limits.rows)),
        feed_forward_(config, weights, limits.output_rows),
        inputs_(backend_.allocate_rows(limits.rows, 2 * config.hidden)),
        residual_(backend_.allocate_rows(limits.rows, config.hidden)),
        normed_(backend_.allocate_rows(limits.rows, config.hidden)),
        guessed_(backend_.allocate_rows(limits.rows, config.hidden)),
        logits_(backend_.allocate_rows(limits.output_rows, config.vocabulary)) {}

  int32_t lag() const override { return 1; }

  void follow(const Step& step, std::span<const TokenId> next_tokens) override {
    followed_ = step;
    followed_.tokens.assign(next_tokens.begin(), next_tokens.end());
    followed_.output_rows.clear();
    backend_.begin_step(followed_);
    take_states(target_.states.first(step.rows()), 0);
    const Rows x = mix_inputs(step.rows());
    attention_->write_cache(backend_, 0, normed(x, attention_norm_), x);
  }

  Rows guess(const Step& step, std::span<const int64_t> sources, bool chained) override {
    backend_.begin_step(step);
    const Rows states = chained ? guessed_ : target_.states;
    for (int64_t first = 0, end = 1; first < step.rows(); first = end++) {
      while (end < step.rows() && sources[end] == sources[end - 1] + 1) ++end;
      take_states(states.slice(sources[first], end - first), first);
    }
    const Rows x = mix_inputs(step.rows());
    attention_->forward(backend_, 0, normed(x, attention_norm_), x);
    feed_forward_.forward(backend_, 0, normed(x, feed_forward_norm_), x);
    if (!chained) guessed_rows_ = 0;
    const Rows final_states = guessed_.slice(guessed_rows_, x.count);
    guessed_rows_ += x.count;
    backend_.enqueue(op::RmsNorm{x, output_norm_, epsilon_, final_states});
    target_.tables->compute_logits(backend_, final_states, logits_.first(x.count));
    return logits_.first(x.count);
  }

 private:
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

  Rows normed(Rows x, Vector weight) {
    backend_.enqueue(op::RmsNorm{x, weight, epsilon_, normed_.first(x.count)});
    return normed_.first(x.count);
  }

  Backend& backend_;
  Transformer::Ends target_;
  float epsilon_;
  const Matrix* mix_;
  Vector token_norm_;
  Vector state_norm_;
  Vector attention_norm_;
  Vector feed_forward_norm_;
  Vector output_norm_;
  std::unique_ptr<AttentionLayers> attention_;
  FeedForwardLayers feed_forward_;

  Rows inputs_;  // the token's embedding, then the state
  Rows residual_;
  Rows normed_;
  Rows guessed_;  // the final states of its own guesses
  int64_t guessed_rows_ = 0;
  Rows logits_;
  Step followed_;
};

std::unique_ptr<DraftModel> declare(const ModelSource& source, Backend& backend, StepLimits limits,
                                    Transformer::Ends target) {
  const ModelConfig& config = source.config();
  return std::make_unique<MtpLayer>(config_of_one_layer(config),
                                    Weights(source, backend).from_layer(config.layers), limits,
                                    target);
}

}  // namespace

std::unique_ptr<DraftModel> make_mtp_layer(const ModelSource& source, ModelRunner& target) {
  return declare(source, target.backend(), target.limits(), target.model().share_ends());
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
