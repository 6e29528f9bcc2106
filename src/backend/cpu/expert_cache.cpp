#include "backend/cpu/expert_cache.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/weight_store.h"

namespace tacit::cpu {
namespace {

WantedRows rows_of(const PackedMatrix& stack, int64_t expert) {
  return {&stack.tensor, expert * stack.outputs, stack.outputs};
}

}  // namespace

void ExpertCache::take_over(std::span<PackedMatrix* const> matrices,
                            std::span<const Residence> residences) {
  std::vector<size_t> cached;
  int64_t most_bytes = 0;
  for (size_t index = 0; index < matrices.size(); ++index) {
    const PackedMatrix& stack = *matrices[index];
    if (stack.use != MatrixUse::kExperts || residences[index].in_ram.end == stack.count) continue;
    most_bytes = std::max(most_bytes, stack.outputs * stack.row_bytes);
    cached.push_back(index);
  }
  for (const auto& [gate, up, down] : by_expert_layer(cached)) {
    layers_.emplace(matrices[gate], Layer{{matrices[gate], matrices[up], matrices[down]},
                                          first_in_ram(*matrices[down], residences[down].in_ram)});
  }
  if (is_in_use()) reader_.emplace(kExpertReadBuffers, most_bytes);
}

void ExpertCache::expect(const GatedMlp& experts, std::span<const int32_t> uses) {
  end_loans();
  read_misses(layers_.at(experts.gate), uses);
}

void ExpertCache::begin(const GatedMlp& experts, std::span<const int32_t> uses, int64_t tokens) {
  expect(experts, uses);
  current_ = &layers_.at(experts.gate);
  for (int64_t expert = 0; expert < std::ssize(uses); ++expert) {
    if (uses[expert] > 0) ++(is_resident(expert, Part::kDown) ? hits_ : misses_);
  }
  current_->policy.note(uses, tokens);
  for (const RecentExperts::Swap swap : current_->policy.admit_misses(uses)) {
    for (PackedMatrix* stack : current_->stacks) stack->evict(swap.leaving);
  }
}

void ExpertCache::read_misses(const Layer& layer, std::span<const int32_t> uses) {
  std::vector<WantedRows> wanted;
  for (const Part part : {Part::kGateAndUp, Part::kDown}) {
    for (int64_t expert = 0; expert < std::ssize(uses); ++expert) {
      if (uses[expert] == 0) continue;
      for (const PackedMatrix* stack : layer.stacks_of(part)) {
        if (!stack->is_resident(expert)) wanted.push_back(rows_of(*stack, expert));
      }
    }
  }
  reader_->want(wanted);
}

bool ExpertCache::is_resident(int64_t expert, Part part) const {
  return std::ranges::all_of(current_->stacks_of(part),
                             [&](const PackedMatrix* stack) { return stack->is_resident(expert); });
}

bool ExpertCache::is_at_hand(int64_t expert, Part part) const {
  return std::ranges::all_of(current_->stacks_of(part), [&](const PackedMatrix* stack) {
    return stack->is_resident(expert) || reader_->has_arrived(rows_of(*stack, expert));
  });
}

// A matrix gets its slot only once its rows are here, so after a failed read it is a miss again.
void ExpertCache::fetch(int64_t expert, Part part) {
  const int32_t slot = current_->policy.slot_of(expert);
  for (PackedMatrix* stack : current_->stacks_of(part)) {
    if (stack->is_resident(expert)) continue;
    stack->lend_rows(expert, reader_->wait_for(rows_of(*stack, expert)));
    if (slot == RecentExperts::kNoSlot) continue;
    stack->assign_slot(expert, slot);
    stack->pack(team_, {&expert, 1});
  }
}

void ExpertCache::release(int64_t expert, Part part) {
  for (PackedMatrix* stack : current_->stacks_of(part)) {
    stack->lend_rows(expert, nullptr);
    reader_->release(rows_of(*stack, expert));
  }
}

// A step that failed may have left some.
void ExpertCache::end_loans() {
  if (current_ == nullptr) return;
  for (PackedMatrix* stack : std::exchange(current_, nullptr)->stacks) {
    for (int64_t expert = 0; expert < stack->count; ++expert) stack->lend_rows(expert, nullptr);
  }
}

void ExpertCache::settle() {
  end_loans();
  if (reader_) reader_->settle();
}

std::optional<ExpertTraffic> ExpertCache::traffic() const {
  if (!reader_) return std::nullopt;
  return ExpertTraffic{.hits = hits_, .misses = misses_, .read_bytes = reader_->bytes_read()};
}

}  // namespace tacit::cpu
