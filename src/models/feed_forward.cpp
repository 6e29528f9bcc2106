// The feed-forward half of a layer: an MLP, or routed experts beside a shared one.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "models/sublayers.h"

namespace tacit {
namespace {

GatedMlp with_activation(const ModelConfig& config, GatedMlp mlp) {
  if (config.swiglu_limit > 0) mlp.limit = config.swiglu_limit;
  mlp.alpha = config.swiglu_alpha;
  mlp.up_bias = config.swiglu_up_bias;
  return mlp;
}

// Its matrices are null if this rank has no part of them.
GatedMlp declare_mlp(const ModelConfig& config, const Weights& weights, const std::string& suffix,
                     int64_t whole_width) {
  const int64_t hidden = config.hidden;
  const Share width = weights.share_of_width("ffn_down" + suffix, {hidden, whole_width});
  return with_activation(config, {.gate = weights.matrix("ffn_gate" + suffix, {width, hidden}),
                                  .up = weights.matrix("ffn_up" + suffix, {width, hidden}),
                                  .down = weights.matrix("ffn_down" + suffix, {hidden, width})});
}

class DenseLayers final : public FeedForwards {
 public:
  explicit DenseLayers(const SublayerSetup& setup) {
    const auto& [config, weights, numbers, most_rows] = setup;
    for (const int64_t number : numbers) {
      layers_.push_back(declare_mlp(config, weights.layer(number), "", config.dense_width));
    }
  }

  void forward(Ops& ops, int64_t index, Rows in, Rows residual) const override {
    ops.enqueue(op::BeginSum{residual});
    add_part(ops, index, in, residual);
    ops.enqueue(op::AllReduce{residual});
  }

  void start_gather(Ops& ops, int64_t /*index*/, const BatchRows& batch, Rows in) const override {
    batch.start_gather(ops, in);
  }

  void add_gathered(Ops& ops, int64_t index, const BatchRows& batch, Rows in,
                    Rows parts) const override {
    add_part(ops, index, batch.all_of(in), parts);
  }

 private:
  void add_part(Ops& ops, int64_t index, Rows in, Rows sum) const {
    if (layers_[index].gate != nullptr) ops.enqueue(op::FeedForward{in, layers_[index], sum});
  }

  std::vector<GatedMlp> layers_;
};

class ExpertLayers final : public FeedForwards {
 public:
  ExpertLayers(const SublayerSetup& setup, ExpertTracking tracking, bool splits_rows)
      : config_(*setup.config.experts),
        routed_(setup.config, setup.weights, setup.numbers, tracking) {
    const int64_t hidden = setup.config.hidden;
    for (const RoutedExperts::Layer& routed : routed_.layers()) {
      const Weights own = setup.weights.layer(routed.number);
      Layer& layer = layers_.emplace_back();
      if (config_.shared_width > 0) {
        layer.shared = declare_mlp(setup.config, own, "_shexp", config_.shared_width);
      }
      if (config_.shared_gate && layer.shared.gate != nullptr) {
        layer.shared_gate = own.matrix("ffn_gate_inp_shexp", {1, hidden}, MatrixUse::kFloatProduct);
      }
      if (routed.stacks.gate == nullptr && !splits_rows) continue;
      layer.routed = with_activation(setup.config, routed.stacks);
      layer.router = own.matrix("ffn_gate_inp", {config_.count, hidden}, MatrixUse::kFloatProduct);
      if (routed.number < config_.hashed_layers) {
        layer.by_token = upload_choices(own, setup.config.vocabulary);
      } else if (config_.biased) {
        layer.router_bias = own.bias("exp_probs_b", config_.count);
      }
    }
    Backend& backend = setup.weights.backend();
    router_logits_ = backend.allocate_rows(setup.most_rows, config_.count);
    if (config_.shared_gate) shared_gates_ = backend.allocate_rows(setup.most_rows, 1);
    routing_ = {.experts = backend.allocate_array<int32_t>(setup.most_rows * config_.used),
                .weights = backend.allocate_array<float>(setup.most_rows * config_.used),
                .used = config_.used};
  }

  void forward(Ops& ops, int64_t index, Rows in, Rows residual) const override {
    const Layer& own = layers_[index];
    ops.enqueue(op::BeginSum{residual});
    const Rows logits = router_logits_.first(in.count);
    std::vector<Projection> gates;
    if (own.has_routed()) gates.push_back({own.router, logits});
    add_part(ops, index, in, logits, residual, std::move(gates));
    ops.enqueue(op::AllReduce{residual});
  }

  // Every rank chooses from the same logits, and so counts and places the choices as it always
  // does.
  void start_gather(Ops& ops, int64_t index, const BatchRows& batch, Rows in) const override {
    ops.project(batch.own_of(in), {layers_[index].router, batch.own_of(router_logits_)});
    batch.start_gather(ops, in);
    batch.start_gather(ops, router_logits_, /*exact=*/true);
  }

  void add_gathered(Ops& ops, int64_t index, const BatchRows& batch, Rows in,
                    Rows parts) const override {
    add_part(ops, index, batch.all_of(in), batch.all_of(router_logits_), parts, {});
  }

  void expect(Ops& ops, int64_t index, Rows in) const override {
    const Layer& own = layers_[index];
    if (!own.has_routed()) return;
    ExpertPlaces places = routed_.layers()[index].places;
    places.counts = nullptr;
    const Rows logits = router_logits_.first(in.count);
    ops.project(in, {own.router, logits});
    ops.enqueue(op::ExpectExperts{in.count, own.routed, route(ops, own, logits, places)});
  }

  bool has_routed_experts() const override { return true; }
  RoutedExperts* routed_experts() override { return &routed_; }

 private:
  // Matrices are null where the layer has none, or this rank has no part of them.
  struct Layer {
    bool has_routed() const { return routed.gate != nullptr; }

    GatedMlp shared;  // the MLP that every row uses
    const Matrix* shared_gate = nullptr;
    GatedMlp routed;
    const Matrix* router = nullptr;
    Vector router_bias;
    const int32_t* by_token = nullptr;
  };

  // `gates` has the router's projection, unless its `logits` are there already.
  void add_part(Ops& ops, int64_t index, Rows in, Rows logits, Rows sum,
                std::vector<Projection> gates) const {
    const Layer& own = layers_[index];
    const Rows shared_gates = config_.shared_gate ? shared_gates_.first(in.count) : Rows{};
    if (own.shared_gate != nullptr) gates.push_back({own.shared_gate, shared_gates});
    if (!gates.empty()) ops.enqueue(op::Linear{in, gates});

    std::optional<op::StartExperts> started;
    if (own.has_routed()) started = start_experts(ops, index, in, logits);
    if (own.shared.gate != nullptr) ops.enqueue(op::FeedForward{in, own.shared, sum, shared_gates});
    if (started) ops.enqueue(op::JoinExperts{*started, sum});
  }

  const int32_t* upload_choices(const Weights& weights, int64_t vocabulary) const {
    const std::vector stored =
        weights.integers("ffn_expert_table", {vocabulary, config_.used}, {0, config_.count});
    const std::vector<int32_t> choices(stored.begin(), stored.end());
    auto* table = weights.backend().allocate_array<int32_t>(std::ssize(choices));
    weights.backend().write(std::as_bytes(std::span(choices)), reinterpret_cast<std::byte*>(table));
    return table;
  }

  Routing route(Ops& ops, const Layer& own, Rows logits, ExpertPlaces places) const {
    Routing routing = routing_;
    routing.places = places;
    ops.enqueue(op::Route{logits, own.router_bias, config_, routing, own.by_token});
    return routing;
  }

  op::StartExperts start_experts(Ops& ops, int64_t index, Rows in, Rows logits) const {
    const Layer& own = layers_[index];
    const op::StartExperts started{in, own.routed,
                                   route(ops, own, logits, routed_.layers()[index].places)};
    ops.enqueue(started);
    return started;
  }

  ExpertsConfig config_;
  RoutedExperts routed_;
  std::vector<Layer> layers_;
  Rows router_logits_;
  Rows shared_gates_;
  Routing routing_;
};

}  // namespace

std::unique_ptr<FeedForwards> make_dense_feed_forward(const SublayerSetup& setup) {
  return std::make_unique<DenseLayers>(setup);
}

std::unique_ptr<FeedForwards> make_expert_feed_forward(const SublayerSetup& setup,
                                                       ExpertTracking tracking, bool splits_rows) {
  return std::make_unique<ExpertLayers>(setup, tracking, splits_rows);
}

}  // namespace tacit
