#include "backend/residency.h"

#include <algorithm>

namespace tacit {
namespace {

Residence entry_at(const std::vector<Residence>& list, int64_t index) {
  return list.empty() ? Residence{} : list[std::min(index, std::ssize(list) - 1)];
}

}  // namespace

std::vector<Residence> Residency::of(std::span<const MatrixSize> stacks) const {
  std::vector<Residence> residences;
  int64_t expert_stacks = 0;
  int64_t other_stacks = 0;
  for (const MatrixSize& stack : stacks) {
    const auto [on_card, in_ram] = stack.use == MatrixUse::kExperts
                                       ? entry_at(experts, expert_stacks++ / kStacksInExpertLayer)
                                       : entry_at(others, other_stacks++);
    residences.push_back(
        {std::min(on_card, stack.count),
         {std::min(in_ram.begin, stack.count), std::min(in_ram.end, stack.count)}});
  }
  return residences;
}

}  // namespace tacit
