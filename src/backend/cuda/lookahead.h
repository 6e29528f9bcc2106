#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "backend/ops.h"

namespace tacit::cuda {

// Holds an op back until the next one is known, so that the two can be fused.
class Lookahead {
 public:
  // Launches an op that other work follows before any op does.
  using Launch = std::function<void(const Op&)>;

  explicit Lookahead(Launch launch) : launch_(std::move(launch)) {}

  // `op` must have no spans, which would not outlive its call.
  void hold(const Op& op) { held_ = op; }

  std::optional<Op> take() { return std::exchange(held_, std::nullopt); }

  void flush() {
    if (held_) launch_(*take());
  }

 private:
  Launch launch_;
  std::optional<Op> held_;
};

}  // namespace tacit::cuda
