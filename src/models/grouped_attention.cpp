// Grouped-query attention: query heads share a smaller number of key and value heads.

#include <optional>
#include <utility>
#include <vector>

#include "models/run_indexer.h"
#include "models/sublayers.h"

namespace tacit {
namespace {

class GroupedAttentionLayers final : public Mixers {
 public:
  GroupedAttentionLayers(const SublayerSetup& setup, int64_t most_output_rows)
      : config_(*setup.config.grouped_attention),
        epsilon_(setup.config.norm_epsilon),
        heads_(setup.weights.share_of_heads(
            setup.config, setup.numbers,
            {setup.config.heads, config_.head_dim, setup.config.heads / config_.kv_heads})),
        kv_heads_(heads_.groups_of(setup.config.heads / config_.kv_heads)),
        query_width_(heads_.size() * config_.head_dim),
        kv_width_(kv_heads_.size() * config_.head_dim) {
    if (heads_.empty()) return;
    const auto& [config, weights, numbers, most_rows] = setup;
    for (const int64_t number : numbers) layers_.push_back(declare(config, weights.layer(number)));
    Backend& backend = weights.backend();
    rotation_ = {backend.upload(config.rope.frequencies), config.rope.style, config_.head_dim,
                 /*offset=*/0, config.rope.magnitude};
    if (config_.indexer) indexer_.emplace(setup, kv_heads_, rotation_, most_output_rows);
    projected_ = backend.allocate_rows(most_rows, query_width_ + 2 * kv_width_);
    attended_ = backend.allocate_rows(most_rows, query_width_);
    if (config_.output_gate) gates_ = backend.allocate_rows(most_rows, query_width_);
  }

  void forward(Ops& ops, int64_t index, Rows in, Rows residual) const override {
    ops.enqueue(op::BeginSum{residual});
    if (!heads_.empty()) attend(ops, index, in, residual);
    ops.enqueue(op::AllReduce{residual});
  }

  void write_cache(Ops& ops, int64_t index, Rows in) const override {
    if (heads_.empty()) return;
    ops.enqueue(op::Linear{in, with_key_projections(ops, index, in.count, {})});
    store(ops, index, keys_of(in.count));
  }

  void keep_outputs(Ops& ops, int64_t index, StepShape shape) const override {
    if (const PooledKeys* keys = pooled_keys()) keys->keep_outputs(ops, index, shape);
  }

  void accept(Ops& ops, int64_t rows) const override {
    if (const PooledKeys* keys = pooled_keys()) keys->accept(ops, rows);
  }

 private:
  struct Layer {
    const Matrix* query = nullptr;
    const Matrix* key = nullptr;
    const Matrix* value = nullptr;
    const Matrix* gate = nullptr;  // optional
    const Matrix* output = nullptr;
    GroupedAttention attention;
    Vector query_bias, key_bias, value_bias, output_bias;
    Vector query_norm, key_norm;
  };

  const PooledKeys* pooled_keys() const { return indexer_ ? indexer_->pooled_keys() : nullptr; }
  Rows keys_of(int64_t rows) const {
    return projected_.first(rows).columns(query_width_, kv_width_);
  }
  Rows values_of(int64_t rows) const {
    return projected_.first(rows).columns(query_width_ + kv_width_, kv_width_);
  }

  // `of_queries` is empty where nothing attends.
  std::vector<Projection> with_key_projections(const Ops& ops, int64_t index, int64_t rows,
                                               std::vector<Projection> of_queries) const {
    const Layer& own = layers_[index];
    const bool attends = !of_queries.empty();
    std::vector<Projection> all = std::move(of_queries);
    all.push_back({own.key, keys_of(rows), own.key_bias});
    all.push_back({own.value, values_of(rows), own.value_bias});
    if (indexer_) indexer_->add_projections(ops, index, rows, attends, all);
    return all;
  }

  // Caches the projected keys and values. `rotated` ends with the keys, and may start with queries.
  void store(Ops& ops, int64_t index, Rows rotated) const {
    const Layer& own = layers_[index];
    const Rows keys = keys_of(rotated.count);
    if (config_.qk_norm) ops.enqueue(op::RmsNorm{keys, own.key_norm, epsilon_, keys});
    ops.enqueue(op::Rope{rotated, rotation_});
    ops.enqueue(op::CacheWrite{keys, own.attention.keys});
    ops.enqueue(op::CacheWrite{values_of(rotated.count), own.attention.values});
    if (indexer_) indexer_->store_keys(ops, index, rotated.count);
  }

  void attend(Ops& ops, int64_t index, Rows in, Rows residual) const {
    const Layer& own = layers_[index];
    const Rows projected = projected_.first(in.count);
    const Rows queries = projected.columns(0, query_width_);
    const Rows attended = attended_.first(in.count);

    std::vector<Projection> of_queries{{own.query, queries, own.query_bias}};
    if (config_.output_gate) of_queries.push_back({own.gate, gates_.first(in.count)});
    ops.enqueue(op::Linear{in, with_key_projections(ops, index, in.count, std::move(of_queries))});
    if (config_.qk_norm) ops.enqueue(op::RmsNorm{queries, own.query_norm, epsilon_, queries});
    store(ops, index, projected.columns(0, query_width_ + kv_width_));
    GroupedAttention attention = own.attention;
    if (indexer_) attention.selection = indexer_->select(ops, index, in.count);
    ops.enqueue(op::Gqa{queries, attention, attended});
    if (config_.output_gate) ops.enqueue(op::Gate{attended, gates_.first(in.count)});
    ops.project(attended, {own.output, residual, own.output_bias, /*accumulate=*/true});
  }

  Layer declare(const ModelConfig& config, const Weights& weights) const {
    const Share queries = heads_ * config_.head_dim;
    const Share keys = kv_heads_ * config_.head_dim;
    Layer layer{.query = weights.matrix("attn_q", {queries, config.hidden}),
                .key = weights.matrix("attn_k", {keys, config.hidden}),
                .value = weights.matrix("attn_v", {keys, config.hidden}),
                .output = weights.matrix("attn_output", {config.hidden, queries}),
                .attention = {.keys = weights.backend().declare_split_cache_stream(
                                  kv_heads_.size(), config_.head_dim),
                              .values = weights.backend().declare_split_cache_stream(
                                  kv_heads_.size(), config_.head_dim),
                              .scale = config.attention_scale}};
    if (config_.output_gate) layer.gate = weights.matrix("attn_gate", {queries, config.hidden});
    if (config_.qkv_bias) {
      layer.query_bias = weights.bias("attn_q", queries);
      layer.key_bias = weights.bias("attn_k", keys);
      layer.value_bias = weights.bias("attn_v", keys);
    }
    if (config_.output_bias && heads_.holds_first()) {
      layer.output_bias = weights.bias("attn_output", config.hidden);
    }
    if (config_.qk_norm) {
      layer.query_norm = weights.vector("attn_q_norm", config_.head_dim);
      layer.key_norm = weights.vector("attn_k_norm", config_.head_dim);
    }
    return layer;
  }

  GroupedAttentionConfig config_;
  float epsilon_;
  Share heads_;
  Share kv_heads_;  // several ranks have the same one where there are fewer than ranks
  int64_t query_width_;
  int64_t kv_width_;
  std::vector<Layer> layers_;
  std::optional<RunIndexerLayers> indexer_;
  Rotation rotation_;
  Rows projected_;  // queries, keys and values, side by side
  Rows gates_;
  Rows attended_;
};

}  // namespace

std::unique_ptr<Mixers> make_grouped_attention(const SublayerSetup& setup,
                                               int64_t most_output_rows) {
  return std::make_unique<GroupedAttentionLayers>(setup, most_output_rows);
}

}  // namespace tacit
