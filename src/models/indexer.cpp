#include "models/indexer.h"

namespace tacit {
namespace {

// Fixed by the architecture, whatever the model's other norms use.
constexpr float kKeyNormEpsilon = 1e-6F;

}  // namespace

IndexerLayers::IndexerLayers(const SublayerSetup& setup, int64_t most_output_rows) {
  const auto& [config, weights, numbers, most_rows] = setup;
  const LatentAttentionConfig& attention = *config.latent_attention;
  const auto& [heads, dim, top_k, rope_style, layer_selects, pool] = *attention.indexer;
  Backend& backend = weights.backend();
  // The MTP layer's guesses form trees over several steps, and state cannot follow those.
  if (pool > 1 && numbers.front() < std::ssize(config.layers)) {
    pooled_.emplace(backend, dim, pool, StepShape{most_rows, most_output_rows});
  }
  for (const int64_t number : numbers) {
    std::optional<Layer>& layer = layers_.emplace_back();
    // An MTP layer, which lies past the list, has an indexer of its own.
    if (number < std::ssize(layer_selects) && !layer_selects[number]) continue;
    const Weights own = weights.layer(number);
    layer = Layer{.query = own.matrix("indexer.attn_q_b", {heads * dim, attention.q_rank}),
                  .key = own.matrix("indexer.attn_k", {dim, config.hidden}),
                  .head_weights =
                      own.matrix("indexer.proj", {heads, config.hidden}, MatrixUse::kFloatProduct),
                  .key_norm = own.vector("indexer.k_norm", dim),
                  .key_norm_bias = own.bias("indexer.k_norm", dim),
                  .keys = pooled_ ? nullptr : backend.declare_cache_stream(1, dim)};
    if (pool == 1) continue;
    layer->pool_gate = own.matrix("indexer.pool_gate", {dim, config.hidden});
    layer->pool_bias = backend.upload(own.values("indexer.pool_bias", pool, dim));
    if (pooled_) {
      pooled_->declare_layer(std::ssize(layers_) - 1, layer->pool_bias);
    } else {
      layer->gates = backend.declare_cache_stream(1, dim);
    }
  }
  // Attention rotates the end of each head, but the indexer its start.
  rotation_ = {backend.upload(config.rope.frequencies), rope_style, dim, /*offset=*/0,
               config.rope.magnitude};
  keys_ = pooled_ ? pooled_->keys(most_rows) : backend.allocate_rows(most_rows, dim);
  if (pool > 1)
    gates_ = pooled_ ? pooled_->gates(most_rows) : backend.allocate_rows(most_rows, dim);
  queries_ = backend.allocate_rows(most_rows, heads * dim);
  head_weights_ = backend.allocate_rows(most_rows, heads);
  selection_ = {.top_k = top_k, .pool = pool};
  selection_.slots = backend.allocate_array<int32_t>(most_rows * selection_.stride());
}

void IndexerLayers::add_projections(const Ops& ops, int64_t index, int64_t rows,
                                    Projections& projections) const {
  if (!layers_[index]) return;
  const Layer& own = *layers_[index];
  add_key_projections(own, rows, projections.of_input);
  if (!ops.context_may_exceed(selection_.stride())) return;
  projections.of_input.push_back({own.head_weights, head_weights_.first(rows)});
  projections.of_query_latent.push_back({own.query, queries_.first(rows)});
}

Selection IndexerLayers::select(Ops& ops, int64_t index, int64_t rows, int64_t first_row) const {
  Selection selection = selection_;
  selection.slots = selection_.slots_of(first_row);
  if (!layers_[index] || !ops.context_may_exceed(selection.stride())) return selection;

  // The paper also scales the scores by two positive constants, which cannot change their order.
  const Rows queries = queries_.first(rows);
  rotate(ops, queries);
  if (pooled_) {
    pooled_->select(ops, index, queries, head_weights_.first(rows), selection);
  } else {
    ops.enqueue(op::Select{queries, head_weights_.first(rows), layers_[index]->keys, selection});
  }
  return selection;
}

void IndexerLayers::start_gather(Ops& ops, int64_t index, const BatchRows& batch) const {
  if (!layers_[index]) return;
  const Rows own = finish_keys(ops, *layers_[index], batch.own_rows);
  ops.enqueue(op::AllGatherRows{batch.batch, own, keys_.first(batch.rows.size())});
}

void IndexerLayers::store_gathered(Ops& ops, int64_t index, const BatchRows& batch) const {
  if (!layers_[index]) return;
  ops.enqueue(op::CacheWrite{keys_.first(batch.rows.size()), layers_[index]->keys});
}

void IndexerLayers::write_cache(Ops& ops, int64_t index, Rows in) const {
  if (!layers_[index]) return;
  std::vector<Projection> projections;
  add_key_projections(*layers_[index], in.count, projections);
  ops.enqueue(op::Linear{in, projections});
  store_keys(ops, index, in.count);
}

void IndexerLayers::add_key_projections(const Layer& own, int64_t rows,
                                        std::vector<Projection>& out) const {
  out.push_back({own.key, keys_.first(rows)});
  if (own.pool_gate != nullptr) out.push_back({own.pool_gate, gates_.first(rows)});
}

Rows IndexerLayers::finish_keys(Ops& ops, const Layer& own, int64_t rows) const {
  const Rows keys = keys_.first(rows);
  ops.enqueue(op::LayerNorm{keys, own.key_norm, own.key_norm_bias, kKeyNormEpsilon});
  rotate(ops, keys);
  return keys;
}

void IndexerLayers::store_keys(Ops& ops, int64_t index, int64_t rows) const {
  if (!layers_[index]) return;
  const Layer& own = *layers_[index];
  const Rows keys = finish_keys(ops, own, rows);
  if (pooled_) {
    pooled_->pool(ops, index, rows);
    return pooled_->store(ops, index, rows);
  }
  ops.enqueue(op::CacheWrite{keys, own.keys});
  if (own.gates == nullptr) return;
  ops.enqueue(op::CacheWrite{gates_.first(keys.count), own.gates});
  ops.enqueue(op::PoolKeys{keys, own.keys, own.gates, own.pool_bias});
  ops.enqueue(op::CacheWrite{keys, own.keys});
}

void IndexerLayers::rotate(Ops& ops, Rows rows) const {
  if (rotation_.frequencies.size > 0) ops.enqueue(op::Rope{rows, rotation_});
}

}  // namespace tacit
