#pragma once

#include <vector>

#include "backend/cpu/products.h"

namespace tacit::cpu {

// Gated MLPs: a dense one, or routed experts. Rows are grouped by expert, so each expert's weights
// are read once. A "choice" is one row's use of one expert.
class FeedForward {
 public:
  explicit FeedForward(const Context& context) : context_(context), multipliers_(context.team) {}

  // Groups and converts the inputs, and selects every expert that has any. With an empty routing,
  // every row uses the one MLP.
  void prepare(Rows in, const GatedMlp& mlp, Routing routing);

  const GatedMlp& mlp() const { return mlp_; }
  std::span<const int32_t> uses() const { return uses_; }

  // The experts that the two stages below work on, in ascending order.
  void select(std::span<const int32_t> experts);

  // The first stage, as the work of run_in_one_loop(): computes the gated activations.
  int64_t units(int node) const { return groups_.units(node); }
  void run_units(int node, Range units, int thread);

  // After prepare() without a routing: multiplies each row's result by the sigmoid of its gate.
  void weigh_by_sigmoid(Rows gates);

  // The second stage: adds the down projections to `sum`, or else as exact terms to `exact`, which
  // has its shape. Those of `first`, if it is given, are added to `sum` before, in the same loop.
  void finish(Rows sum, std::span<double> exact = {}, FeedForward* first = nullptr);

 private:
  // A block of choices of one expert.
  struct Group {
    const PackedMatrix* matrix;  // the gate
    int64_t expert;
    Range choices;
  };

  struct Multipliers {
    StripMultiplier gate;
    StripMultiplier other;
  };

  // The inputs of each choice, in the form that one of the matrices wants.
  struct ChoiceInputs {
    Inputs prepare(const Context& context, Rows in, InputForm form,
                   const std::vector<int32_t>& rows);

    InputBuffer buffer;
    std::vector<const std::byte*> by_choice;
  };

  void group_by_expert(int64_t rows, Routing routing);
  void add_groups(int64_t expert);
  const std::byte* gate_strip_after(const Group& group, int node, int64_t strip) const;
  void add_down_strips(int node, Range units, int thread, Rows sum, std::span<double> exact);

  Context context_;
  GatedMlp mlp_;
  std::vector<int32_t> uses_;
  std::vector<int64_t> expert_ends_;  // in the choices
  std::vector<int32_t> choice_rows_;
  std::vector<float> choice_weights_;
  StripJobs<Group> groups_{context_.team.nodes()};
  ChoiceInputs gate_buffer_;
  ChoiceInputs up_buffer_;
  InputBuffer gated_buffer_;
  Inputs gate_inputs_;
  Inputs up_inputs_;
  Inputs gated_;
  PerThread<Multipliers> multipliers_;
};

}  // namespace tacit::cpu
