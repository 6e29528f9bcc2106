#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "engine/speculation/drafter.h"

// What speculation learns as it runs: how often drafts are right, and what they cost.
namespace tacit {

// How often one drafter's guesses have lately been right, by the confidence that it gave them.
class Acceptance {
 public:
  // That a node is accepted if its parent is.
  float of(float confidence) const;

  // That a node's best child is accepted, before its confidence is known.
  float of_best_child() const { return best_children_.estimate(0.7F); }

  // `actual` is what followed the root. The nodes need not have been verified.
  void learn(std::span<const DraftNode> nodes, std::span<const TokenId> actual);

  // The same for a chain of best children, whose confidences are not known.
  void learn_chain(int64_t nodes, int64_t accepted);

 private:
  // Of which the older count for less.
  struct Trials {
    void add(bool hit);
    float estimate(float prior) const;

    float hits = 0;
    float count = 0;
  };

  static constexpr int kBins = 16;
  static int bin_of(float confidence);

  std::array<Trials, kBins> by_confidence_;
  Trials best_children_;
};

// The time of a decode step, as plain * (1 + per_node * nodes / streams), for one range of stream
// counts. A Kalman filter tracks the logarithms of the two, so that a drift that slows every step,
// such as a growing context, is not blamed on the nodes.
class StepCost {
 public:
  // Until it has measured, it guesses that reading the weights costs as much as three rows.
  explicit StepCost(int64_t streams);

  double plain() const;  // 0 until it has measured
  double per_node() const;

  void learn(int64_t streams, int64_t nodes, double cost);

 private:
  int64_t streams_ = 0;  // in the last step measured
  double log_plain_ = 0;
  double log_guess_;  // of per_node
  double log_per_node_;

  // The covariance of their errors.
  double plain_variance_ = 0;
  double per_node_variance_ = 1;
  double covariance_ = 0;
};

}  // namespace tacit
