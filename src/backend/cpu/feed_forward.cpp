#include "backend/cpu/feed_forward.h"

#include <numeric>

#include "backend/exact_sum.h"
#include "backend/recent_experts.h"
#include "backend/reference/maths.h"

namespace tacit::cpu {

Inputs FeedForward::ChoiceInputs::prepare(const Context& context, Rows in, InputForm form,
                                          const std::vector<int32_t>& rows) {
  const Inputs inputs = buffer.prepare(context, in, form);
  by_choice.clear();
  for (const int32_t row : rows) by_choice.push_back(inputs.rows[row]);
  return {form, by_choice};
}

// A counting sort, which keeps each expert's rows in order.
void FeedForward::group_by_expert(int64_t rows, Routing routing) {
  const bool dense = routing.experts == nullptr;
  const int64_t used = dense ? 1 : routing.used;
  const auto expert_of = [&](int64_t choice) { return dense ? 0 : routing.experts[choice]; };

  uses_ = dense ? std::vector{static_cast<int32_t>(rows)}
                : count_uses(routing.choices(rows), mlp_.gate->count);
  expert_ends_.resize(uses_.size());
  std::exclusive_scan(uses_.begin(), uses_.end(), expert_ends_.begin(), int64_t{0});
  const int64_t choices = expert_ends_.back() + uses_.back();
  choice_rows_.resize(choices);
  choice_weights_.resize(choices);
  for (int64_t choice = 0; choice < rows * used; ++choice) {
    if (expert_of(choice) == Routing::kNoExpert) continue;
    const int64_t place = expert_ends_[expert_of(choice)]++;
    choice_rows_[place] = static_cast<int32_t>(choice / used);
    choice_weights_[place] = dense ? 1 : routing.weights[choice];
  }
}

void FeedForward::add_groups(int64_t expert) {
  const int64_t first = expert_ends_[expert] - uses_[expert];
  for_each_input_block(uses_[expert], [&](Range block) {
    groups_.add({&packed(*mlp_.gate), expert, {first + block.begin, first + block.end}});
  });
}

void FeedForward::select(std::span<const int32_t> experts) {
  groups_.clear();
  for (const int32_t expert : experts) add_groups(expert);
}

void FeedForward::prepare(Rows in, const GatedMlp& mlp, Routing routing) {
  mlp_ = mlp;
  group_by_expert(in.count, routing);
  groups_.clear();
  for (int64_t expert = 0; expert < std::ssize(uses_); ++expert) add_groups(expert);

  const InputForm gate_form = context_.input_form(*mlp.gate);
  const InputForm up_form = context_.input_form(*mlp.up);
  gate_inputs_ = gate_buffer_.prepare(context_, in, gate_form, choice_rows_);
  up_inputs_ =
      up_form == gate_form ? gate_inputs_ : up_buffer_.prepare(context_, in, up_form, choice_rows_);
  gated_ = gated_buffer_.reserve(gate_inputs_.count(), mlp.gate->outputs,
                                 context_.input_form(*mlp.down));
}

const std::byte* FeedForward::gate_strip_after(const Group& group, int node, int64_t strip) const {
  const Range own = group.matrix->strips_on(node);
  if (strip + 1 < own.end) return group.matrix->find_strip(group.expert, node, strip + 1);
  if (&group == &groups_.jobs().back()) return nullptr;
  return group.matrix->find_strip((&group + 1)->expert, node, own.begin);
}

void FeedForward::run_units(int node, Range units, int thread) {
  const Kernels& kernels = context_.kernels;
  Multipliers& own = multipliers_[thread];
  groups_.for_each(node, units, [&](const Group& group, int64_t strip) {
    const StripPlace place{group.expert, node, strip};
    const PackedMatrix& up = packed(*mlp_.up);
    const StripSums* gate_sums =
        own.gate.multiply(kernels, *group.matrix, place, gate_inputs_.slice(group.choices),
                          up.find_strip(group.expert, node, strip));
    const StripSums* up_sums = own.other.multiply(
        kernels, up, place, up_inputs_.slice(group.choices), gate_strip_after(group, node, strip));
    std::byte* run =
        gated_buffer_.row(group.choices.begin) + input_bytes(gated_.form, strip * kStripRows);
    kernels.gate_sums(gate_sums, up_sums, group.choices.size(),
                      {mlp_.limit, mlp_.alpha, mlp_.up_bias}, gated_.form, run,
                      gated_buffer_.stride());
  });
}

void FeedForward::weigh_by_sigmoid(Rows gates) {
  for (int64_t row = 0; row < gates.count; ++row) {
    choice_weights_[row] = reference::sigmoid(*gates.row(row));
  }
}

// A thread owns some columns of `sum` and takes every expert in turn. So no two threads add to one
// value, the order of the additions is fixed, and no expert's output is ever stored.
void FeedForward::finish(Rows sum, std::span<double> exact, FeedForward* first) {
  context_.team.for_node_ranges([&](int node) { return packed(*mlp_.down).strips_on(node).size(); },
                                [&](int node, Range units, int thread) {
                                  if (first != nullptr) {
                                    first->add_down_strips(node, units, thread, sum, {});
                                  }
                                  add_down_strips(node, units, thread, sum, exact);
                                });
}

void FeedForward::add_down_strips(int node, Range units, int thread, Rows sum,
                                  std::span<double> exact) {
  const PackedMatrix& down = packed(*mlp_.down);
  const Kernels& kernels = context_.kernels;
  const int64_t first = down.strips_on(node).begin;
  const std::vector<Group>& groups = groups_.jobs();
  for (size_t index = 0; index < groups.size(); ++index) {
    const Group& group = groups[index];
    for (int64_t strip = first + units.begin; strip < first + units.end; ++strip) {
      const bool jumps = strip + 1 == first + units.end && index + 1 < groups.size();
      const StripSums* sums = multipliers_[thread].other.multiply(
          kernels, down, {group.expert, node, strip}, gated_.slice(group.choices),
          jumps ? down.find_strip(groups[index + 1].expert, node, first + units.begin) : nullptr);
      if (!exact.empty()) {
        for (int64_t choice = group.choices.begin; choice < group.choices.end; ++choice, ++sums) {
          add_exact_terms(sums->values, choice_weights_[choice], down.rows_in(strip),
                          &exact[choice_rows_[choice] * sum.width + strip * kStripRows]);
        }
        continue;
      }
      kernels.store_sums(sums, group.choices.size(),
                         {.out = sum.data + strip * kStripRows,
                          .stride = sum.stride,
                          .width = down.rows_in(strip),
                          .accumulate = true,
                          .rows = &choice_rows_[group.choices.begin],
                          .factors = &choice_weights_[group.choices.begin]});
    }
  }
}

}  // namespace tacit::cpu
