#include "backend/cpu/expert_layer.h"

#include <algorithm>

#include "backend/host_backend.h"

namespace tacit::cpu {

bool ExpertLayerMatcher::goes_on(const Op& op) const {
  switch (count_) {
    case 0: {
      const auto* linear = std::get_if<op::Linear>(&op);
      return linear != nullptr && std::ranges::all_of(linear->projections, [](const auto& one) {
               return on_host(*one.weights).use == MatrixUse::kFloatProduct;
             });
    }
    case 1:
      return std::holds_alternative<op::Route>(op);
    case 2:
      return std::holds_alternative<op::StartExperts>(op);
    case 3: {
      const auto* shared = std::get_if<op::FeedForward>(&op);
      return shared != nullptr && shared->in == std::get<op::Linear>(held_[0]).in;
    }
    default: {
      const auto* join = std::get_if<op::JoinExperts>(&op);
      return join != nullptr && join->sum == std::get<op::FeedForward>(held_[3]).sum;
    }
  }
}

bool ExpertLayerMatcher::hold(const Op& op) {
  if (!goes_on(op)) return false;
  if (auto* linear = std::get_if<op::Linear>(&(held_[count_++] = op))) {
    projections_.assign(linear->projections.begin(), linear->projections.end());
    linear->projections = projections_;
  }
  return true;
}

std::optional<ExpertLayer> ExpertLayerMatcher::take_whole() {
  if (count_ < held_.size()) return std::nullopt;
  const std::span<const Op> ops = take_all();
  return ExpertLayer{std::get<op::Linear>(ops[0]), std::get<op::Route>(ops[1]),
                     std::get<op::StartExperts>(ops[2]), std::get<op::FeedForward>(ops[3]),
                     std::get<op::JoinExperts>(ops[4])};
}

}  // namespace tacit::cpu
