// Multi-head latent attention (MLA). A token caches one low-rank latent and one rotated key, which
// all heads share, so every rank caches the same.

#include <optional>
#include <vector>

#include "models/indexer.h"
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
    if (most_own_rows > 0) declare_all_heads(setup, most_own_rows);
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
      const Projections projections = projections_of(ops, index, own_heads_, in.count);
      ops.enqueue(op::Linear{in, projections.of_input});
      finish_queries(ops, index, own_heads_, in.count, projections);
      store_latent(ops, layers_[index], in.count);
      if (indexer_) indexer_->store_keys(ops, index, in.count);
      attend(ops, index, own_heads_, residual, 0);
    }
    ops.enqueue(op::AllReduce{residual});
  }

  void start_own_rows(Ops& ops, int64_t index, const BatchRows& batch, Rows in) const override {
    ops.enqueue(op::Linear{in, projections_of(ops, index, all_heads_, in.count).of_input});
    const Rows own = finish_latent(ops, layers_[index], in.count);
    ops.enqueue(op::AllGatherRows{batch.batch, own, latent_.first(batch.rows.size())});
    if (indexer_) indexer_->start_gather(ops, index, batch);
  }

  // The queries are made while the KV entries cross.
  void finish_own_rows(Ops& ops, int64_t index, const BatchRows& batch,
                       Rows residual) const override {
    finish_queries(ops, index, all_heads_, residual.count,
                   projections_of(ops, index, all_heads_, residual.count));
    ops.enqueue(op::UseRows{batch.batch});
    ops.enqueue(op::JoinExchanges{batch.batch});
    ops.enqueue(op::CacheWrite{latent_.first(batch.rows.size()), layers_[index].latents});
    if (indexer_) indexer_->store_gathered(ops, index, batch);
    ops.enqueue(op::UseRows{batch.batch, /*own=*/true});
    attend(ops, index, all_heads_, residual, batch.rows.begin);
  }

  void write_cache(Ops& ops, int64_t index, Rows in) const override {
    const Layer& own = layers_[index];
    ops.project(in, {own.latent_down, latent_.first(in.count)});
    store_latent(ops, own, in.count);
    if (indexer_) indexer_->write_cache(ops, index, in);
  }

  void keep_outputs(Ops& ops, int64_t index, StepShape shape) const override {
    if (const PooledKeys* keys = pooled_keys()) keys->keep_outputs(ops, index, shape);
  }

  void accept(Ops& ops, int64_t rows) const override {
    if (const PooledKeys* keys = pooled_keys()) keys->accept(ops, rows);
  }

 private:
  using Projections = IndexerLayers::Projections;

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

  Projections projections_of(const Ops& ops, int64_t index, const Heads& heads,
                             int64_t rows) const {
    const Layer& own = layers_[index];
    const Projection to_queries{heads.layers[index].query, heads.queries.first(rows)};
    const Projection to_query_latent{own.query_down, query_latent_.first(rows)};
    Projections projections{.of_input = {config_.q_rank > 0 ? to_query_latent : to_queries,
                                         {own.latent_down, latent_.first(rows)}},
                            .of_query_latent = {to_queries}};
    if (indexer_) indexer_->add_projections(ops, index, rows, projections);
    return projections;
  }

  // These two follow the projections of the input.
  void finish_queries(Ops& ops, int64_t index, const Heads& heads, int64_t rows,
                      const Projections& projections) const {
    if (config_.q_rank > 0) {
      const Rows query_latent = query_latent_.first(rows);
      ops.enqueue(op::RmsNorm{query_latent, layers_[index].query_norm, epsilon_, query_latent});
      ops.enqueue(op::Linear{query_latent, projections.of_query_latent});
    }
    if (config_.rope_dim > 0) ops.enqueue(op::Rope{heads.queries.first(rows), query_rotation_});
  }

  Rows finish_latent(Ops& ops, const Layer& own, int64_t rows) const {
    const Rows latent = latent_.first(rows);
    const Rows compressed = latent.columns(0, config_.kv_rank);
    ops.enqueue(op::RmsNorm{compressed, own.latent_norm, epsilon_, compressed});
    if (config_.rope_dim > 0) ops.enqueue(op::Rope{latent, key_rotation_});
    return latent;
  }

  void store_latent(Ops& ops, const Layer& own, int64_t rows) const {
    ops.enqueue(op::CacheWrite{finish_latent(ops, own, rows), own.latents});
  }

  // `first_row` is as for IndexerLayers::select().
  void attend(Ops& ops, int64_t index, const Heads& heads, Rows residual, int64_t first_row) const {
    const HeadWeights& weights = heads.layers[index];
    const Rows attended = heads.attended.first(residual.count);
    LatentAttention attention = weights.attention;
    if (indexer_) attention.selection = indexer_->select(ops, index, residual.count, first_row);
    ops.enqueue(op::Mla{heads.queries.first(residual.count), attention, attended});
    ops.project(attended, {.weights = weights.output, .out = residual, .accumulate = true});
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

  void declare_all_heads(const SublayerSetup& setup, int64_t most_own_rows) {
    all_heads_ = declare_heads(setup, setup.config.heads, most_own_rows);
    for (const auto& [query, attention, output] : all_heads_.layers) {
      for (const Matrix* matrix : {query, attention.key_up, attention.value_up, output}) {
        setup.weights.backend().keep_to_own_rows(matrix);
      }
    }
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
