// Attention over a sliding window and compressed entries. The window and the unfinished runs are a
// sequence's state, so the KV cache holds only the entries. Ranks share the heads by output groups,
// and each keeps all of the cache and the state.

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "models/sublayers.h"

namespace tacit {
namespace {

constexpr int64_t kSparseRatio = CompressedAttentionConfig::kSparseRatio;

class CompressedAttentionLayers final : public Mixers {
 public:
  CompressedAttentionLayers(const SublayerSetup& setup, int64_t most_output_rows)
      : config_(*setup.config.compressed_attention),
        epsilon_(setup.config.norm_epsilon),
        scale_(setup.config.attention_scale),
        group_heads_(setup.config.heads / config_.output_groups),
        groups_(setup.weights.share_of_heads(
            setup.config, setup.numbers,
            {config_.output_groups, config_.output_rank, 1, "attn_output_b"})),
        heads_(groups_ * group_heads_) {
    const auto& [config, weights, numbers, most_rows] = setup;
    Backend& backend = weights.backend();
    const Ropes plain = upload_ropes(backend, config.rope);
    const Ropes compressed = upload_ropes(backend, config_.compressed_rope);
    int64_t widest = 0;
    for (const int64_t number : numbers) {
      const int64_t ratio = config_.ratios[number];
      Layer& layer = layers_.emplace_back(declare(config.hidden, weights.layer(number), ratio));
      layer.ropes = ratio > 0 ? compressed : plain;
      layer.kept = allocate_aligned_rows(backend, most_output_rows, layer.remembered);
      widest = std::max(widest, layer.remembered);
    }
    ones_ = backend.upload(std::vector(config_.head_dim, 1.0F));
    remembered_ = allocate_aligned_rows(backend, most_rows, widest);
    query_latent_ = backend.allocate_rows(most_rows, config_.q_rank);
    entries_ = backend.allocate_rows(most_rows, std::max(config_.head_dim, config_.index_head_dim));
    index_queries_ = backend.allocate_rows(most_rows, config_.index_heads * config_.index_head_dim);
    index_weights_ = backend.allocate_rows(most_rows, config_.index_heads);
    selection_ = {.top_k = config_.index_top_k * kSparseRatio, .pool = kSparseRatio};
    selection_.slots = backend.allocate_array<int32_t>(most_rows * selection_.stride());
    queries_ = backend.allocate_rows(most_rows, heads_.size() * config_.head_dim);
    attended_ = backend.allocate_rows(most_rows, queries_.width);
    outputs_ = backend.allocate_rows(most_rows, groups_.size() * config_.output_rank);
  }

  void forward(Ops& ops, int64_t index, Rows in, Rows residual) const override {
    ops.enqueue(op::BeginSum{residual});
    if (heads_.empty()) {
      write_cache(ops, index, in);
    } else {
      attend(ops, layers_[index], in, residual);
    }
    ops.enqueue(op::AllReduce{residual});
  }

  void write_cache(Ops& ops, int64_t index, Rows in) const override {
    const Layer& own = layers_[index];
    ops.enqueue(op::Linear{in, key_projections(own, in.count)});
    finish_keys(ops, own, in.count);
    save(ops, own, in.count);
  }

  void keep_outputs(Ops& ops, int64_t index, StepShape shape) const override {
    const Rows kept = layers_[index].kept.first(shape.output_rows);
    if (kept.count > 0)
      ops.enqueue(op::GatherOutputs{remembered_.first(shape.rows).columns(0, kept.width), kept});
  }

  // Drafts are chains, so the accepted rows' entries are in place already.
  void accept(Ops& ops, int64_t rows) const override {
    for (const Layer& own : layers_) {
      ops.enqueue(op::GatherOutputs{own.kept, remembered_.first(rows).columns(0, own.remembered)});
      save(ops, own, rows);
    }
  }

 private:
  struct Ropes {
    Rotation forward;  // of the end of a head, whose size and offset are yet to be set
    Vector backward;   // the frequencies that undo it
  };

  struct Compressor {
    bool is_delayed() const { return entries.delay > 0; }

    const Matrix* values = nullptr;
    const Matrix* gates = nullptr;
    Vector bias;
    Vector norm;
    Range columns;  // of remembered_
    Window window;
    Entries entries;

    // Only where entries have a delay, and the last one waits in the state.
    Range last_columns;
    Window last;
  };

  struct Layer {
    const Matrix* query_down = nullptr;
    Vector query_norm;
    const Matrix* query_up = nullptr;
    const Matrix* key = nullptr;
    Vector key_norm;
    Window window;
    Vector sinks;
    std::vector<const Matrix*> group_outputs;
    const Matrix* output = nullptr;
    std::vector<Compressor> compressors;  // attention's, then the indexer's, as far as it has them
    const Matrix* index_query = nullptr;
    const Matrix* index_weights = nullptr;
    Ropes ropes;
    int64_t remembered = 0;  // columns
    Rows kept;               // those of the last step's output rows
  };

  static Ropes upload_ropes(Backend& backend, const RopeConfig& rope) {
    std::vector<float> backward = rope.frequencies;
    for (float& frequency : backward) frequency = -frequency;
    return {{backend.upload(rope.frequencies), rope.style}, backend.upload(backward)};
  }

  static Rotation rotation_for(const Layer& own, int64_t head_dim, int64_t run = 1) {
    Rotation rotation = own.ropes.forward;
    rotation.head_dim = head_dim;
    rotation.offset = head_dim - 2 * rotation.frequencies.size;
    rotation.run = static_cast<int32_t>(run);
    return rotation;
  }

  Rows keys_of(int64_t rows) const { return remembered_.first(rows).columns(0, config_.head_dim); }
  Rows remembered(Range columns, int64_t rows) const {
    return remembered_.first(rows).columns(columns.begin, columns.size());
  }
  Rows entries_of(const Compressor& compressor, int64_t rows) const {
    return entries_.first(rows).columns(0, compressor.norm.size);
  }

  std::vector<Projection> key_projections(const Layer& own, int64_t rows) const {
    std::vector<Projection> projections{{own.key, keys_of(rows)}};
    for (const Compressor& compressor : own.compressors) {
      const Rows inputs = remembered(compressor.columns, rows);
      projections.push_back({compressor.values, inputs.columns(0, inputs.width / 2)});
      projections.push_back({compressor.gates, inputs.columns(inputs.width / 2, inputs.width / 2)});
    }
    return projections;
  }

  // Follows those projections.
  void finish_keys(Ops& ops, const Layer& own, int64_t rows) const {
    const Rows keys = keys_of(rows);
    ops.enqueue(op::RmsNorm{keys, own.key_norm, epsilon_, keys});
    ops.enqueue(op::Rope{keys, rotation_for(own, keys.width)});
    for (const Compressor& compressor : own.compressors) {
      const int64_t ratio = compressor.entries.ratio;
      const Rows entries = entries_of(compressor, rows);
      const Rows means =
          compressor.is_delayed() ? remembered(compressor.last_columns, rows) : entries;
      ops.enqueue(op::Compress{remembered(compressor.columns, rows), compressor.bias,
                               compressor.window, ratio, means, compressor.last});
      ops.enqueue(op::RmsNorm{means, compressor.norm, epsilon_, entries});
      ops.enqueue(op::Rope{entries, rotation_for(own, entries.width, ratio)});
      ops.enqueue(op::WriteEntries{entries, compressor.entries});
    }
  }

  void save(Ops& ops, const Layer& own, int64_t rows) const {
    ops.enqueue(op::SaveWindow{keys_of(rows), own.window});
    for (const Compressor& compressor : own.compressors) {
      ops.enqueue(op::SaveWindow{remembered(compressor.columns, rows), compressor.window});
      if (!compressor.is_delayed()) continue;
      ops.enqueue(op::SaveWindow{remembered(compressor.last_columns, rows), compressor.last});
    }
  }

  void attend(Ops& ops, const Layer& own, Rows in, Rows residual) const {
    const Rows query_latent = query_latent_.first(in.count);
    const Rows queries = queries_.first(in.count);
    const Rows index_queries = index_queries_.first(in.count);
    const Rows index_weights = index_weights_.first(in.count);
    const Rows attended = attended_.first(in.count);
    const bool selects = own.index_query != nullptr && ops.context_may_exceed(selection_.stride());

    std::vector<Projection> of_input = key_projections(own, in.count);
    of_input.push_back({own.query_down, query_latent});
    std::vector<Projection> of_latent{{own.query_up, queries}};
    if (selects) {
      of_input.push_back({own.index_weights, index_weights});
      of_latent.push_back({own.index_query, index_queries});
    }
    ops.enqueue(op::Linear{in, of_input});
    ops.enqueue(op::RmsNorm{query_latent, own.query_norm, epsilon_, query_latent});
    ops.enqueue(op::Linear{query_latent, of_latent});
    Rotation rotation = rotation_for(own, config_.head_dim);
    ops.enqueue(op::RmsNorm{queries, ones_, epsilon_, queries});
    ops.enqueue(op::Rope{queries, rotation});
    finish_keys(ops, own, in.count);
    if (selects) {
      const Entries& keys = own.compressors.back().entries;
      ops.enqueue(op::Rope{index_queries, rotation_for(own, config_.index_head_dim)});
      ops.enqueue(op::Select{index_queries, index_weights, keys.stream, selection_, keys.span()});
    }
    op::WindowAttention attention{
        queries, keys_of(in.count), own.window, {}, selects ? selection_ : Selection{}, own.sinks,
        scale_,  attended};
    if (!own.compressors.empty()) {
      const Compressor& compressor = own.compressors.front();
      attention.entries = compressor.entries;
      if (compressor.is_delayed()) attention.last_entries = entries_of(compressor, in.count);
    }
    ops.enqueue(attention);
    save(ops, own, in.count);
    // The values were rotated too.
    rotation.frequencies = own.ropes.backward;
    ops.enqueue(op::Rope{attended, rotation});
    project_out(ops, own, attended, residual);
  }

  void project_out(Ops& ops, const Layer& own, Rows attended, Rows residual) const {
    const Rows outputs = outputs_.first(attended.count);
    const int64_t width = group_heads_ * config_.head_dim;
    for (int64_t group = 0; group < groups_.size(); ++group) {
      ops.project(attended.columns(group * width, width),
                  {own.group_outputs[group],
                   outputs.columns(group * config_.output_rank, config_.output_rank)});
    }
    ops.project(outputs, {.weights = own.output, .out = residual, .accumulate = true});
  }

  Layer declare(int64_t hidden, const Weights& weights, int64_t ratio) {
    const int64_t dim = config_.head_dim;
    const int64_t history = config_.window - 1;
    Layer layer{.query_down = weights.matrix("attn_q_a", {config_.q_rank, hidden}),
                .query_norm = weights.vector("attn_q_a_norm", config_.q_rank),
                .query_up = weights.matrix("attn_q_b", {heads_ * dim, config_.q_rank}),
                .key = weights.matrix("attn_kv", {dim, hidden}),
                .key_norm = weights.vector("attn_kv_norm", dim),
                .window = {weights.backend().declare_state(history * dim), history},
                .sinks = weights.vector("attn_sinks", heads_),
                .output = weights.matrix("attn_output_b", {hidden, groups_ * config_.output_rank}),
                .remembered = dim};
    for (int64_t group = groups_.own.begin; group < groups_.own.end; ++group) {
      const Share rows = Share(groups_.whole, {group, group + 1}) * config_.output_rank;
      layer.group_outputs.push_back(weights.matrix("attn_output_a", {rows, group_heads_ * dim}));
    }
    if (ratio > 0) add_compressor(layer, hidden, weights, "compressor.", ratio, dim);
    if (ratio != kSparseRatio) return layer;
    add_compressor(layer, hidden, weights, "indexer.compressor.", ratio, config_.index_head_dim);
    layer.index_query = weights.matrix(
        "indexer.attn_q_b", {config_.index_heads * config_.index_head_dim, config_.q_rank});
    layer.index_weights =
        weights.matrix("indexer.proj", {config_.index_heads, hidden}, MatrixUse::kFloatProduct);
    return layer;
  }

  // An entry of a long run fills one of the run's pages, so layers take turns at a stream's pages.
  Entries place_entries(Backend& backend, int64_t width, int64_t ratio) {
    Entries& last = last_placed_[ratio];
    if (last.stream == nullptr || last.delay + kPageSlots >= ratio) {
      last = backend.declare_entries(width, ratio);
    } else {
      last.delay += kPageSlots;
    }
    return last;
  }

  void add_compressor(Layer& layer, int64_t hidden, const Weights& weights, const std::string& name,
                      int64_t ratio, int64_t dim) {
    Backend& backend = weights.backend();
    const int64_t halves = ratio == kSparseRatio ? 2 : 1;
    const int64_t width = halves * dim;
    const int64_t history = halves * ratio - 1;
    layer.compressors.push_back(
        {.values = weights.matrix(name + "kv", {width, hidden}),
         .gates = weights.matrix(name + "gate", {width, hidden}),
         .bias = backend.upload(weights.values(name + "bias", ratio, width)),
         .norm = weights.vector(name + "norm", dim),
         .columns = {layer.remembered, layer.remembered + 2 * width},
         .window = {backend.declare_state(history * 2 * width), history},
         .entries = place_entries(backend, dim, ratio)});
    layer.remembered += 2 * width;
    Compressor& added = layer.compressors.back();
    if (!added.is_delayed()) return;
    added.last_columns = {layer.remembered, layer.remembered + dim};
    added.last = {backend.declare_state(dim), 1};
    layer.remembered += dim;
  }

  CompressedAttentionConfig config_;
  float epsilon_;
  float scale_;
  int64_t group_heads_;
  Share groups_;
  Share heads_;
  std::map<int64_t, Entries> last_placed_;  // by ratio
  std::vector<Layer> layers_;
  Vector ones_;
  Rows remembered_;  // what the windows take: the key, then each compressor's values and gates
  Rows query_latent_;
  Rows entries_;
  Rows index_queries_;
  Rows index_weights_;
  Selection selection_;
  Rows queries_;
  Rows attended_;
  Rows outputs_;
};

}  // namespace

std::unique_ptr<Mixers> make_compressed_attention(const SublayerSetup& setup,
                                                  int64_t most_output_rows) {
  return std::make_unique<CompressedAttentionLayers>(setup, most_output_rows);
}

}  // namespace tacit
