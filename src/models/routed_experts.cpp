#include "models/routed_experts.h"

#include <algorithm>
#include <utility>

#include "checkpoint/slicing.h"

namespace tacit {
namespace {

ExpertPlacement first_placement(int64_t experts, const Parallelism& parallelism,
                                ExpertTracking tracking) {
  if (!parallelism.places_experts()) return {experts, 1, 0};
  const bool balanced = parallelism.balances_experts() && tracking == ExpertTracking::kOn;
  return {experts, parallelism.ranks(),
          balanced ? parallelism.spare_experts.value_or(parallelism.ranks()) : 0};
}

GatedMlp declare_parts(const Weights& weights, const ModelConfig& config) {
  const int64_t count = config.experts->count;
  const int64_t hidden = config.hidden;
  const Share width =
      weights.share_of_width("ffn_down_exps", {count, hidden, config.experts->width});
  return {.gate = weights.matrix("ffn_gate_exps", {count, width, hidden}, MatrixUse::kExperts),
          .up = weights.matrix("ffn_up_exps", {count, width, hidden}, MatrixUse::kExperts),
          .down = weights.matrix("ffn_down_exps", {count, hidden, width}, MatrixUse::kExperts)};
}

}  // namespace

RoutedExperts::RoutedExperts(const ModelConfig& config, const Weights& weights,
                             LayerNumbers numbers, ExpertTracking tracking)
    : backend_(weights.backend()) {
  const ExpertPlacement placement =
      first_placement(config.experts->count, backend_.parallelism(), tracking);
  for (const int64_t number : numbers) {
    Layer& layer = layers_.emplace_back(Layer{.number = number, .placement = placement});
    if (backend_.parallelism().places_experts()) {
      declare_whole(layer, weights.layer(number), config);
    } else {
      layer.stacks = declare_parts(weights.layer(number), config);
    }
  }
  if (tracking == ExpertTracking::kOff) return;

  const std::vector<uint32_t> zeros(layers_.size() * placement.places());
  counts_ = {backend_.allocate_array<uint32_t>(std::ssize(zeros)), zeros.size()};
  backend_.write(std::as_bytes(std::span(zeros)), std::as_writable_bytes(counts_).data());
  for (int64_t index = 0; index < std::ssize(layers_); ++index) {
    layers_[index].places.counts = counts_.data() + index * placement.places();
  }
}

void RoutedExperts::declare_whole(Layer& layer, const Weights& weights,
                                  const ModelConfig& config) const {
  const int64_t count = config.experts->count;
  const int64_t width = config.experts->width;
  layer.sources = {weights.tensor("ffn_gate_exps", {count, width, config.hidden}),
                   weights.tensor("ffn_up_exps", {count, width, config.hidden}),
                   weights.tensor("ffn_down_exps", {count, config.hidden, width})};
  const auto declare = [&](const Tensor& source) {
    return backend_.declare_matrix(own_stack(source, layer.placement), MatrixUse::kExperts);
  };
  layer.stacks = {declare(layer.sources[0]), declare(layer.sources[1]), declare(layer.sources[2])};

  const int64_t stride = layer.placement.ranks() + 1;
  const Range own = own_places(layer.placement);
  layer.table = backend_.allocate_array<int32_t>(count * stride);
  layer.places = {.table = layer.table,
                  .stride = static_cast<int32_t>(stride),
                  .own_begin = static_cast<int32_t>(own.begin),
                  .own_end = static_cast<int32_t>(own.end)};
  write_table(layer);
}

std::span<const uint32_t> RoutedExperts::read_counts() const {
  return backend_.read_array<uint32_t>(counts_.data(), std::ssize(counts_));
}

void RoutedExperts::prefetch(int64_t index, const ExpertPlacement& next) const {
  const Layer& layer = layers_[index];
  for (const int64_t matrix : arrivals(layer, next)) {
    const int32_t expert = next.expert_at(own_places(next).begin + matrix);
    for (const Tensor& source : layer.sources) {
      source.advise_rows(expert * source.shape[1], source.shape[1], PageAdvice::kPrefetch);
    }
  }
}

void RoutedExperts::move(int64_t index, const ExpertPlacement& next) {
  Layer& layer = layers_[index];
  if (const std::vector<int64_t> changed = arrivals(layer, next); !changed.empty()) {
    const std::array stacks{layer.stacks.gate, layer.stacks.up, layer.stacks.down};
    for (size_t i = 0; i < stacks.size(); ++i) {
      backend_.replace_matrices(*stacks[i], own_stack(layer.sources[i], next), changed);
    }
  }
  layer.placement = next;
  write_table(layer);
}

Range RoutedExperts::own_places(const ExpertPlacement& placement) const {
  return placement.places_of(backend_.parallelism().rank());
}

// No row is sent to a vacant place, so any expert may fill it.
Tensor RoutedExperts::own_stack(const Tensor& source, const ExpertPlacement& placement) const {
  TensorPart part{.rows = {0, source.shape[1]}, .columns = {0, source.shape[2]}};
  const Range own = own_places(placement);
  int32_t expert = 0;
  for (int64_t place = own.begin; place < own.end; ++place) {
    if (placement.expert_at(place) != ExpertPlacement::kVacant) expert = placement.expert_at(place);
    part.matrices.push_back(expert);
  }
  return slice_tensor(source, std::move(part));
}

// The matrices of this rank's stacks that must be read anew.
std::vector<int64_t> RoutedExperts::arrivals(const Layer& layer,
                                             const ExpertPlacement& next) const {
  std::vector<int64_t> matrices;
  const Range own = own_places(next);
  for (int64_t place = own.begin; place < own.end; ++place) {
    if (next.is_new_at(place, layer.placement)) matrices.push_back(place - own.begin);
  }
  return matrices;
}

void RoutedExperts::write_table(const Layer& layer) const {
  const std::vector<int32_t> table = layer.placement.table();
  backend_.write(std::as_bytes(std::span(table)), reinterpret_cast<std::byte*>(layer.table));
}

}  // namespace tacit
