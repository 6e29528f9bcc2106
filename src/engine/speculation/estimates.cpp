#include "engine/speculation/estimates.h"

#include <algorithm>
#include <cmath>

namespace tacit {
namespace {

constexpr float kKeptPerTrial = 0.985F;
constexpr float kTrialsInPrior = 3;

// Standard deviations, of logarithms.
constexpr double kStepNoise = 0.15;
constexpr double kPlainDrift = 0.02;  // in one step
constexpr double kPerNodeDrift = 0.02;

// A node costs no more than a step of its own. Without a floor, hopeless nodes would fill the step.
constexpr double kLeastPerNode = 0.01;
constexpr double kMostPerNode = 1;

// A cost that is too high by chance would stop all drafts, and so would never be measured again.
constexpr double kForgivenPerStep = 0.002;

double square(double value) {
  return value * value;
}

}  // namespace

void Acceptance::Trials::add(bool hit) {
  hits = hits * kKeptPerTrial + (hit ? 1.F : 0.F);
  count = count * kKeptPerTrial + 1;
}

float Acceptance::Trials::estimate(float prior) const {
  return (hits + kTrialsInPrior * prior) / (count + kTrialsInPrior);
}

int Acceptance::bin_of(float confidence) {
  return std::min(static_cast<int>(confidence * kBins), kBins - 1);
}

float Acceptance::of(float confidence) const {
  return by_confidence_[bin_of(confidence)].estimate(confidence);
}

void Acceptance::learn(std::span<const DraftNode> nodes, std::span<const TokenId> actual) {
  int32_t parent = kRoot;
  for (const TokenId token : actual) {
    int32_t taken = kRoot;
    bool best = true;
    for (int32_t node = parent + 1; node < std::ssize(nodes); ++node) {
      if (nodes[node].parent != parent) continue;
      const bool hit = nodes[node].token == token;
      by_confidence_[bin_of(nodes[node].confidence)].add(hit);
      if (best) best_children_.add(hit);
      best = false;
      if (hit) taken = node;
    }
    if (taken == kRoot) return;
    parent = taken;
  }
}

void Acceptance::learn_chain(int64_t nodes, int64_t accepted) {
  for (int64_t node = 0; node < std::min(nodes, accepted + 1); ++node) {
    best_children_.add(node < accepted);
  }
}

StepCost::StepCost(int64_t streams)
    : log_guess_(std::log(static_cast<double>(streams) / static_cast<double>(streams + 3))),
      log_per_node_(log_guess_) {}

double StepCost::plain() const {
  return streams_ == 0 ? 0 : std::exp(log_plain_);
}

double StepCost::per_node() const {
  return std::exp(log_per_node_);
}

void StepCost::learn(int64_t streams, int64_t nodes, double cost) {
  if (cost <= 0) return;
  const double extra = per_node() * static_cast<double>(nodes) / static_cast<double>(streams);
  const double log_plain = std::log(cost / (1 + extra));
  if (streams_ == 0) {
    log_plain_ = log_plain;
    plain_variance_ = 1;
  } else {
    const double change = std::log(static_cast<double>(streams) / static_cast<double>(streams_));
    plain_variance_ += square(kPlainDrift) + square(change);
    if (per_node_variance_ < 1) per_node_variance_ += square(kPerNodeDrift);
  }
  streams_ = streams;
  if (nodes == 0 && log_per_node_ > log_guess_) log_per_node_ -= kForgivenPerStep;

  // How the logarithm of the cost moves with that of per_node, and how each error shows in it.
  const double slope = extra / (1 + extra);
  const double with_plain = plain_variance_ + slope * covariance_;
  const double with_per_node = covariance_ + slope * per_node_variance_;
  const double variance = with_plain + slope * with_per_node + square(kStepNoise);
  // A step that the system interrupted must not count for much.
  const double bound = 2 * std::sqrt(variance);
  const double surprise = std::clamp(log_plain - log_plain_, -bound, bound);

  log_plain_ += with_plain / variance * surprise;
  log_per_node_ = std::clamp(log_per_node_ + with_per_node / variance * surprise,
                             std::log(kLeastPerNode), std::log(kMostPerNode));
  plain_variance_ -= with_plain * with_plain / variance;
  per_node_variance_ -= with_per_node * with_per_node / variance;
  covariance_ -= with_plain * with_per_node / variance;
}

}  // namespace tacit
