#include "models/decoder.h"

#include "base/error.h"

namespace tacit {
namespace {

std::unique_ptr<Mixers> make_mixers(MixerKind kind, const SublayerSetup& setup,
                                    const Decoder::Setup& decoder) {
  switch (kind) {
    case MixerKind::kGroupedAttention:
      return make_grouped_attention(setup, decoder.output_rows);
    case MixerKind::kLatentAttention:
      return make_latent_attention(setup, decoder.output_rows, decoder.own_rows);
    case MixerKind::kLinearAttention:
      return make_linear_attention(setup, decoder.output_rows);
    case MixerKind::kCompressedAttention:
      return make_compressed_attention(setup, decoder.output_rows);
  }
  fail("there is no such kind of mixer");
}

std::unique_ptr<FeedForwards> make_feed_forwards(FeedForwardKind kind, const SublayerSetup& setup,
                                                 const Decoder::Setup& decoder) {
  switch (kind) {
    case FeedForwardKind::kDense:
      return make_dense_feed_forward(setup);
    case FeedForwardKind::kExperts:
      return make_expert_feed_forward(setup, decoder.tracking, decoder.own_rows > 0);
  }
  fail("there is no such kind of feed-forward");
}

}  // namespace

Decoder::Decoder(const ModelConfig& config, const Weights& weights,
                 std::span<const LayerConfig> layers, const Setup& setup)
    : normed_(setup.normed), residual_(*setup.residual) {
  std::map<MixerKind, std::vector<int64_t>> mixer_numbers;
  std::map<FeedForwardKind, std::vector<int64_t>> feed_forward_numbers;
  for (int64_t number = setup.first_number; const auto& [mixer, feed_forward] : layers) {
    layers_.push_back({{.index = std::ssize(mixer_numbers[mixer])},
                       {.index = std::ssize(feed_forward_numbers[feed_forward])}});
    mixer_numbers[mixer].push_back(number);
    feed_forward_numbers[feed_forward].push_back(number++);
  }
  // A slot of the disk cache lists the KV tensors in the order that they are declared in here.
  for (const auto& [kind, numbers] : mixer_numbers) {
    mixers_[kind] = make_mixers(kind, {config, weights, numbers, normed_.count}, setup);
  }
  for (const auto& [kind, numbers] : feed_forward_numbers) {
    feed_forwards_[kind] =
        make_feed_forwards(kind, {config, weights, numbers, setup.feed_forward_rows}, setup);
  }
  for (int64_t index = 0; index < size(); ++index) {
    const Weights own = weights.layer(setup.first_number + index);
    Layer& layer = layers_[index];
    layer.mixer.sublayers = mixers_[layers[index].mixer].get();
    layer.mixer.connection = setup.residual->connect(own, "attn");
    layer.feed_forward.sublayers = feed_forwards_[layers[index].feed_forward].get();
    layer.feed_forward.connection = setup.residual->connect(own, "ffn");
  }
  if (!config.ngrams || setup.first_number > 0) return;
  ngrams_ = make_ngram_embeddings({config, weights, {}, normed_.count}, setup.output_rows);
  for (int64_t index = 0; const NgramConfig::Layer& layer : config.ngrams->layers) {
    layers_[layer.number].ngrams = index++;
  }
}

template <class Kind>
Rows Decoder::input_of(Ops& ops, const Half<Kind>& half, Rows residual) const {
  const Rows normed = normed_.first(residual.count);
  residual_.read(ops, half.connection, residual, normed);
  return normed;
}

template <class Kind>
void Decoder::run(Ops& ops, const Half<Kind>& half, Rows residual) const {
  half.sublayers->forward(ops, half.index, input_of(ops, half, residual),
                          residual_.update(residual));
  residual_.write(ops, residual);
}

void Decoder::mix(Ops& ops, int64_t layer, Rows residual) const {
  if (const auto index = layers_[layer].ngrams) ngrams_->forward(ops, *index, residual, residual);
  run(ops, layers_[layer].mixer, residual);
}

void Decoder::feed_forward(Ops& ops, int64_t layer, Rows residual) const {
  run(ops, layers_[layer].feed_forward, residual);
}

// The residual is complete only with the last reduce-scatter.
void Decoder::start_mixing(Ops& ops, int64_t layer, const BatchRows& batch, Rows own) const {
  const Half<Mixers>& half = layers_[layer].mixer;
  ops.enqueue(op::UseRows{batch.batch, /*own=*/true});
  ops.enqueue(op::JoinExchanges{batch.batch});
  residual_.read(ops, half.connection, own, batch.own_of(normed_));
  half.sublayers->start_own_rows(ops, half.index, batch, batch.own_of(normed_));
}

void Decoder::finish_mixing(Ops& ops, int64_t layer, const BatchRows& batch, Rows own) const {
  const Half<Mixers>& half = layers_[layer].mixer;
  ops.enqueue(op::UseRows{batch.batch, /*own=*/true});
  half.sublayers->finish_own_rows(ops, half.index, batch, own);
}

void Decoder::start_feed_forward(Ops& ops, int64_t layer, const BatchRows& batch, Rows own) const {
  const Half<FeedForwards>& half = layers_[layer].feed_forward;
  ops.enqueue(op::UseRows{batch.batch, /*own=*/true});
  residual_.read(ops, half.connection, own, batch.own_of(normed_));
  half.sublayers->start_gather(ops, half.index, batch, normed_);
}

void Decoder::finish_feed_forward(Ops& ops, int64_t layer, const BatchRows& batch,
                                  Rows parts) const {
  const Half<FeedForwards>& half = layers_[layer].feed_forward;
  ops.enqueue(op::UseRows{batch.batch});
  ops.enqueue(op::JoinExchanges{batch.batch});
  half.sublayers->add_gathered(ops, half.index, batch, normed_, parts);
}

void Decoder::expect_experts(Ops& ops, int64_t layer, Rows residual) const {
  const Half<FeedForwards>& half = layers_[layer].feed_forward;
  if (!ops.reads_experts_ahead() || !half.sublayers->has_routed_experts()) return;
  half.sublayers->expect(ops, half.index, input_of(ops, half, residual));
}

void Decoder::write_cache(Ops& ops, int64_t layer, Rows residual) const {
  const Half<Mixers>& half = layers_[layer].mixer;
  half.sublayers->write_cache(ops, half.index, input_of(ops, half, residual));
}

void Decoder::keep_outputs(Ops& ops, int64_t layer, StepShape shape) const {
  const Half<Mixers>& half = layers_[layer].mixer;
  half.sublayers->keep_outputs(ops, half.index, shape);
  if (const auto index = layers_[layer].ngrams) ngrams_->keep_outputs(ops, *index, shape);
}

void Decoder::accept(Ops& ops, int64_t rows) const {
  for (const auto& [kind, sublayers] : mixers_) sublayers->accept(ops, rows);
  if (ngrams_) ngrams_->accept(ops, rows);
}

RoutedExperts* Decoder::routed_experts() {
  for (const auto& [kind, sublayers] : feed_forwards_) {
    if (RoutedExperts* experts = sublayers->routed_experts()) return experts;
  }
  return nullptr;
}

}  // namespace tacit
