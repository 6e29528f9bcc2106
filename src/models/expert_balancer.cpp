#include "models/expert_balancer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "models/placement_search.h"

namespace tacit {
namespace {

// Recent load is about this many tokens for each rank: enough that chance alone leaves the ranks
// within a few per cent of each other.
constexpr double kRecentTokensEach = 2048;

// For each rank on average, in one move of a layer.
constexpr int64_t kMostReadsEach = 2;

template <class T>
std::span<T> row_of(std::vector<T>& table, int64_t row, int64_t width) {
  return std::span(table).subspan(row * width, width);
}

// Adds `added` to `recent`, whose old counts fade by as much as there are new ones.
void add_recent(std::span<const int64_t> added, int64_t ranks, std::span<double> recent) {
  const auto total = static_cast<double>(std::accumulate(added.begin(), added.end(), int64_t{0}));
  const double kept = std::exp(-total / (kRecentTokensEach * static_cast<double>(ranks)));
  for (size_t i = 0; i < recent.size(); ++i) {
    recent[i] = recent[i] * kept + static_cast<double>(added[i]);
  }
}

}  // namespace

ExpertBalancer::ExpertBalancer(RoutedExperts& experts)
    : experts_(experts), parallelism_(experts.backend().parallelism()) {
  for (const RoutedExperts::Layer& layer : experts.layers()) load_.layers.push_back(layer.number);
  const int64_t layers = std::ssize(load_.layers);
  const ExpertPlacement& placement = experts.layers().front().placement;
  load_.experts = placement.experts();
  load_.tokens.resize(layers * load_.experts);
  collected_.resize(layers * placement.places());
  if (!parallelism_.places_experts()) return;
  load_.rank_tokens.resize(placement.ranks());
  recent_ranks_.resize(layers * placement.ranks());
  round_tokens_.resize(load_.tokens.size());
  recent_tokens_.resize(load_.tokens.size());
}

std::shared_ptr<const ExpertLoad> ExpertBalancer::load() {
  collect_counts();
  load_.caches = experts_.backend().expert_traffic();
  return std::make_shared<const ExpertLoad>(load_);
}

// It must also run before any move, while the places hold the experts that were counted there.
void ExpertBalancer::collect_counts() {
  const std::span<const uint32_t> counts = experts_.read_counts();
  double busiest = 0;
  double total = 0;
  std::vector<int64_t> added;
  for (int64_t index = 0, counter = 0; index < std::ssize(load_.layers); ++index) {
    const ExpertPlacement& placement = experts_.layers()[index].placement;
    added.assign(placement.ranks(), 0);
    for (int64_t place = 0; place < placement.places(); ++place, ++counter) {
      const uint32_t tokens = counts[counter] - std::exchange(collected_[counter], counts[counter]);
      if (tokens == 0) continue;
      load_.tokens[index * load_.experts + placement.expert_at(place)] += tokens;
      added[placement.rank_of(place)] += tokens;
    }
    if (!parallelism_.places_experts()) continue;
    for (int64_t rank = 0; rank < placement.ranks(); ++rank) load_.rank_tokens[rank] += added[rank];
    const std::span<double> recent = row_of(recent_ranks_, index, placement.ranks());
    add_recent(added, placement.ranks(), recent);
    busiest += std::ranges::max(recent);
    total += std::accumulate(recent.begin(), recent.end(), 0.0);
  }
  if (total > 0) load_.imbalance = busiest * parallelism_.ranks() / total;
}

void ExpertBalancer::before_step() {
  if (!parallelism_.balances_experts()) return;
  if (planned_) {
    move_planned_layer();
    plan_next_layer();
  } else if (steps_since_round_ >= parallelism_.balance_interval) {
    begin_round();
    plan_next_layer();
  }
  ++steps_since_round_;
}

void ExpertBalancer::begin_round() {
  collect_counts();
  std::vector<int64_t> added(round_tokens_.size());
  std::ranges::transform(load_.tokens, round_tokens_, added.begin(), std::minus());
  for (int64_t index = 0; index < std::ssize(load_.layers); ++index) {
    add_recent(row_of(added, index, load_.experts), parallelism_.ranks(),
               row_of(recent_tokens_, index, load_.experts));
  }
  round_tokens_ = load_.tokens;
  // Ranks that planned from loads that differed in a last bit might lose an expert between them.
  parallelism_.group->broadcast(std::as_writable_bytes(std::span(recent_tokens_)));
  steps_since_round_ = 0;
  layer_ = 0;
}

void ExpertBalancer::plan_next_layer() {
  for (; layer_ < std::ssize(load_.layers); ++layer_) {
    const ExpertPlacement& current = experts_.layers()[layer_].placement;
    ExpertPlacement next = improve_placement(current, row_of(recent_tokens_, layer_, load_.experts),
                                             kMostReadsEach * current.ranks());
    if (next == current) continue;
    experts_.prefetch(layer_, next);
    planned_ = std::move(next);
    return;
  }
}

void ExpertBalancer::move_planned_layer() {
  collect_counts();
  for (int64_t place = 0; place < planned_->places(); ++place) {
    if (planned_->is_new_at(place, experts_.layers()[layer_].placement)) ++load_.moves;
  }
  experts_.move(layer_++, *planned_);
  planned_.reset();
}

}  // namespace tacit
