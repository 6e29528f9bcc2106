// Multi-head latent attention (MLA). A token caches one low-rank latent and one rotated key, which
// all heads share, so every rank caches the same.

#include <optional>
#include <vector>

#include "models/indexer.h"
#include "models/split_rows.h"
#include "models/sublayers.h"

namespace tacit {
namespace {

class LatentAttentionLayers final : public Mixers {
 public:
  LatentAttentionLayers(const SublayerSetup& setup, int64_t most_output_rows, int64_t most_own_rows)
      : config_(*setup.config.latent_attention), epsilon_(setup.config.norm_epsilon) {
    const auto& [config, weights, numbers, most_rows] = setup;
    const Share heads = weights.share_of_heads(config, numbers, {config.heads, config_.value_dim});
    for (const int64_t number : numbers) layers_.push_back(declare(config, weights.layer(number)));
    own_heads_ = declare_heads(setup, heads, most_rows);
    if (most_own_rows > 0) all_heads_ = declare_heads(setup, config.heads, most_own_rows);
    if (config_.indexer) indexer_.emplace(setup, most_output_rows);

    Backend& backend = weights.backend();
    const Vector frequencies = backend.upload(config.rope.frequencies);
    query_rotation_ = {frequencies, config.rope.style, head_dim(), config_.nope_dim,
                       config.rope.magnitude};
    key_rotation_ = {frequencies, config.rope.style, latent_dim(), config_.kv_rank,
                     config.rope.magnitude};
    if (config_.q_rank > 0) query_latent_ = backend.allocate_rows(most_rows, config_.q_rank);
    latent_ = backend.allocate_rows(most_rows, latent_dim());
  }

  void forward(Ops& ops, int64_t index, Rows in, Rows residual) const override {
    ops.enqueue(op::BeginSum{residual});
    if (own_heads_.queries.width == 0) {
      write_cache(ops, index, in);
    } else {
      attend(ops, index, own_heads_, in, residual, in.count);
    }
    ops.enqueue(op::AllReduce{residual});
  }

  void forward_own_rows(Ops& ops, int64_t index, Rows in, Rows residual,
                        int64_t step_rows) const override {
    attend(ops, index, all_heads_, in, residual, step_rows);
  }

  void write_cache(Ops& ops, int64_t index, Rows in) const override {
    const Layer& own = layers_[index];
    ops.project(in, {own.latent_down, latent_.first(in.count)});
    store_latent(ops, own, in.count, in.count);
    if (indexer_) indexer_->write_cache(ops, index, in);
  }

  void keep_outputs(Ops& ops, int64_t index, StepShape shape) const override {
    if (const PooledKeys* keys = pooled_keys()) keys->keep_outputs(ops, index, shape);
  }

  void accept(Ops& ops, int64_t rows) const override {
    if (const PooledKeys* keys = pooled_keys()) keys->accept(ops, rows);
  }

 private:
  // What a layer's heads share.
  struct Layer {
    const Matrix* query_down = nullptr;  // only with a q_rank
    Vector query_norm;
    const Matrix* latent_down = nullptr;
    Vector latent_norm;
    const CacheStream* latents = nullptr;
  };

  struct HeadWeights {
    const Matrix* query = nullptr;  // from the query's latent, or without a q_rank, from the input
    LatentAttention attention;
    const Matrix* output = nullptr;
  };

  // The same heads of every layer.
  struct Heads {
    std::vector<HeadWeights> layers;
    Rows queries;
    Rows attended;
  };

  const PooledKeys* pooled_keys() const { return indexer_ ? indexer_->pooled_keys() : nullptr; }
  int64_t head_dim() const { return config_.nope_dim + config_.rope_dim; }
  int64_t latent_dim() const { return config_.kv_rank + config_.rope_dim; }

  void attend(Ops& ops, int64_t index, const Heads& heads, Rows in, Rows residual,
              int64_t step_rows) const {
    const Layer& own = layers_[index];
    const HeadWeights& weights = heads.layers[index];
    const Rows query_latent = query_latent_.first(in.count);
    const Rows queries = heads.queries.first(in.count);
    const Rows attended = heads.attended.first(in.count);

    const bool low_rank = config_.q_rank > 0;
    const Projection to_queries{weights.query, queries};
    IndexerLayers::Projections projections{
        .of_input = {low_rank ? Projection{own.query_down, query_latent} : to_queries,
                     {own.latent_down, latent_.first(in.count)}},
        .of_query_latent = {to_queries}};
    if (indexer_) indexer_->add_projections(ops, index, in.count, projections);
    ops.enqueue(op::Linear{in, projections.of_input});
    if (low_rank) {
      ops.enqueue(op::RmsNorm{query_latent, own.query_norm, epsilon_, query_latent});
      ops.enqueue(op::Linear{query_latent, projections.of_query_latent});
    }
    if (config_.rope_dim > 0) ops.enqueue(op::Rope{queries, query_rotation_});

    store_latent(ops, own, in.count, step_rows);

    LatentAttention attention = weights.attention;
    if (indexer_) attention.selection = indexer_->select(ops, index, in.count, step_rows);
    ops.enqueue(op::Mla{queries, attention, attended});
    ops.project(attended, {.weights = weights.output, .out = residual, .accumulate = true});
  }

  void store_latent(Ops& ops, const Layer& own, int64_t rows, int64_t step_rows) const {
    const Rows latent = latent_.first(rows);
    const Rows compressed = latent.columns(0, config_.kv_rank);
    ops.enqueue(op::RmsNorm{compressed, own.latent_norm, epsilon_, compressed});
    if (config_.rope_dim > 0) ops.enqueue(op::Rope{latent, key_rotation_});
    cache_rows(ops, rows, latent_.first(step_rows), own.latents);
  }

  Layer declare(const ModelConfig& config, const Weights& weights) const {
    const int64_t q_rank = config_.q_rank;
    return {
        .query_down = q_rank > 0 ? weights.matrix("attn_q_a", {q_rank, config.hidden}) : nullptr,
        .query_norm = q_rank > 0 ? weights.vector("attn_q_a_norm", q_rank) : Vector{},
        .latent_down = weights.matrix("attn_kv_a_mqa", {latent_dim(), config.hidden}),
        .latent_norm = weights.vector("attn_kv_a_norm", config_.kv_rank),
        .latents = weights.backend().declare_cache_stream(1, latent_dim())};
  }

  Heads declare_heads(const SublayerSetup& setup, const Share& heads, int64_t most_rows) const {
    const int64_t hidden = setup.config.hidden;
    const int64_t rank = config_.kv_rank;
    const Share query_width = heads * head_dim();
    const Share value_width = heads * config_.value_dim;
    Backend& backend = setup.weights.backend();
    Heads declared{.queries = backend.allocate_rows(most_rows, query_width.size()),
                   .attended = backend.allocate_rows(most_rows, value_width.size())};
    for (size_t index = 0; index < layers_.size(); ++index) {
      const Weights weights = setup.weights.layer(setup.numbers[index]);
      declared.layers.push_back(
          {.query = config_.q_rank > 0 ? weights.matrix("attn_q_b", {query_width, config_.q_rank})
                                       : weights.matrix("attn_q", {query_width, hidden}),
           .attention = {.latents = layers_[index].latents,
                         .key_up = weights.matrix("attn_k_b", {heads, rank, config_.nope_dim}),
                         .value_up = weights.matrix("attn_v_b", {heads, config_.value_dim, rank}),
                         .scale = setup.config.attention_scale},
           .output = weights.matrix("attn_output", {hidden, value_width})});
    }
    return declared;
  }

  LatentAttentionConfig config_;
  float epsilon_;
  std::vector<Layer> layers_;
  Heads own_heads_;
  Heads all_heads_;  // only where the ranks may share out rows
  std::optional<IndexerLayers> indexer_;
  Rotation query_rotation_;
  Rotation key_rotation_;
  Rows query_latent_;
  Rows latent_;  // the compressed keys and values, then the rotated key
};

}  // namespace

std::unique_ptr<Mixers> make_latent_attention(const SublayerSetup& setup, int64_t most_output_rows,
                                              int64_t most_own_rows) {
  return std::make_unique<LatentAttentionLayers>(setup, most_output_rows, most_own_rows);
}

}  // namespace tacit
