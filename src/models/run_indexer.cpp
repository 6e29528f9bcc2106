#include "models/run_indexer.h"

namespace tacit {

RunIndexerLayers::RunIndexerLayers(const SublayerSetup& setup, const Share& kv_heads,
                                   const Rotation& rotation, int64_t most_output_rows)
    : config_(*setup.config.grouped_attention->indexer),
      epsilon_(setup.config.norm_epsilon),
      rotation_(rotation) {
  const auto& [config, weights, numbers, most_rows] = setup;
  const int64_t dim = config_.head_dim;
  const Share heads = by_mean() ? config_.heads : kv_heads;
  Backend& backend = weights.backend();
  Vector even_bias;
  if (by_mean() && config_.pool > 1) {
    pooled_.emplace(backend, dim, config_.pool, StepShape{most_rows, most_output_rows});
    even_bias = backend.upload(std::vector<float>(config_.pool * dim));
  }
  for (const int64_t number : numbers) {
    std::optional<Layer>& layer = layers_.emplace_back();
    if (!config_.layer_selects[number]) continue;
    const Weights own = weights.layer(number);
    layer = Layer{.query = own.matrix("indexer.attn_q", {heads * dim, config.hidden}),
                  .key = own.matrix("indexer.attn_k", {dim, config.hidden}),
                  .query_norm = own.vector("indexer.q_norm", dim),
                  .key_norm = own.vector("indexer.k_norm", dim),
                  .keys = pooled_ ? nullptr : backend.declare_cache_stream(1, dim)};
    if (pooled_) pooled_->declare_layer(std::ssize(layers_) - 1, even_bias);
  }
  rotation_.head_dim = dim;
  keys_ = pooled_ ? pooled_->keys(most_rows) : backend.allocate_rows(most_rows, dim);
  queries_ = backend.allocate_rows(most_rows, heads.size() * dim);
  selection_ = {.top_k = (config_.runs - (by_mean() ? 0 : 1)) * config_.pool,
                .pool = config_.pool,
                .takes_own_run = !by_mean(),
                .heads = by_mean() ? 1 : heads.size()};
  selection_.slots =
      backend.allocate_array<int32_t>(most_rows * selection_.heads * selection_.stride());
  if (!by_mean()) return;
  even_weights_ = backend.allocate_rows(most_rows, heads.size());
  const std::vector ones(most_rows * heads.size(), 1.0F);
  backend.write(std::as_bytes(std::span(ones)), reinterpret_cast<std::byte*>(even_weights_.data));
}

bool RunIndexerLayers::limits(const Ops& ops, int64_t index) const {
  return layers_[index] && ops.context_may_exceed(selection_.stride());
}

void RunIndexerLayers::add_projections(const Ops& ops, int64_t index, int64_t rows, bool selects,
                                       std::vector<Projection>& out) const {
  if (layers_[index]) out.push_back({layers_[index]->key, keys_.first(rows)});
  if (selects && limits(ops, index)) out.push_back({layers_[index]->query, queries_.first(rows)});
}

// A mean is rotated as at its run's first position.
void RunIndexerLayers::store_keys(Ops& ops, int64_t index, int64_t rows) const {
  if (!layers_[index]) return;
  const Layer& own = *layers_[index];
  const Rows keys = pooled_ ? pooled_->pool(ops, index, rows) : keys_.first(rows);
  Rotation rotation = rotation_;
  if (pooled_) rotation.run = static_cast<int32_t>(config_.pool);
  ops.enqueue(op::RmsNorm{keys, own.key_norm, epsilon_, keys});
  ops.enqueue(op::Rope{keys, rotation});
  if (pooled_) return pooled_->store(ops, index, rows);
  ops.enqueue(op::CacheWrite{keys, own.keys});
}

Selection RunIndexerLayers::select(Ops& ops, int64_t index, int64_t rows) const {
  if (!limits(ops, index)) return {};
  const Layer& own = *layers_[index];
  const Rows queries = queries_.first(rows);
  ops.enqueue(op::RmsNorm{queries, own.query_norm, epsilon_, queries});
  ops.enqueue(op::Rope{queries, rotation_});
  if (pooled_) {
    pooled_->select(ops, index, queries, even_weights_.first(rows), selection_);
  } else if (by_mean()) {
    ops.enqueue(op::Select{queries, even_weights_.first(rows), own.keys, selection_});
  } else {
    ops.enqueue(op::SelectByBestKey{queries, own.keys, selection_});
  }
  return selection_;
}

}  // namespace tacit
