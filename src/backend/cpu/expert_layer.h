#pragma once

#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/ops.h"

namespace tacit::cpu {

// The ops of a layer with routed experts and a shared one, in the order that they come in.
struct ExpertLayer {
  op::Linear router;
  op::Route route;
  op::StartExperts start;
  op::FeedForward shared;
  op::JoinExperts join;
};

// Holds back what may be the start of such a layer, so that its ops can share loops of the team.
class ExpertLayerMatcher {
 public:
  // Holds `op` and returns true if it goes on from those that are held.
  bool hold(const Op& op);

  // The layer, if all of it is held. Then nothing is, and its spans last until the next hold().
  std::optional<ExpertLayer> take_whole();

  // Gives up what is held, likewise.
  std::span<const Op> take_all() { return std::span(held_).first(std::exchange(count_, 0)); }

 private:
  bool goes_on(const Op& op) const;

  std::array<Op, 5> held_;  // as many as an ExpertLayer has
  size_t count_ = 0;
  std::vector<Projection> projections_;  // of the first
};

}  // namespace tacit::cpu
