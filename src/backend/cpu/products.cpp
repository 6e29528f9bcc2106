#include "backend/cpu/products.h"

#include <optional>

namespace tacit::cpu {

const StripSums* StripMultiplier::multiply(const Kernels& kernels, const PackedMatrix& matrix,
                                           StripPlace place, Inputs inputs, const std::byte* next) {
  kernels.multiply({.type = matrix.type,
                    .strip = matrix.strip(place.index, place.node, place.number, packed_strip_),
                    .next = next,
                    .width = matrix.inputs,
                    .form = inputs.form,
                    .inputs = inputs.rows.data(),
                    .count = inputs.count()},
                   sums_.data());
  if (const float scale = matrix.tensor.scale(place.index); scale != 1) {
    for (StripSums& sums : std::span(sums_).first(inputs.count())) {
      for (float& sum : sums.values) sum *= scale;
    }
  }
  return sums_.data();
}

void Products::prepare(Rows in, std::span<const Projection> projections) {
  std::array<std::optional<Inputs>, kInputForms> prepared;
  jobs_.clear();
  for (const Projection& projection : projections) {
    const InputForm form = context_.input_form(*projection.weights);
    std::optional<Inputs>& inputs = prepared[static_cast<size_t>(form)];
    if (!inputs) inputs = input_buffers_[static_cast<size_t>(form)].prepare(context_, in, form);
    for_each_input_block(in.count, [&](Range block) {
      Projection part = projection;
      part.out = projection.out.slice(block.begin, block.size());
      jobs_.add({&packed(*projection.weights), inputs->slice(block), part});
    });
  }
}

void Products::run_units(int node, Range units, int thread) {
  jobs_.for_each(node, units,
                 [&](const Job& job, int64_t strip) { multiply(job, {0, node, strip}, thread); });
}

// A thread converts the inputs of the heads that it takes, which saves a loop of the team.
void Products::per_head(HeadRows in, const Matrix& stack, HeadRows out) {
  const PackedMatrix& matrix = packed(stack);
  const InputForm form = context_.input_form(stack);
  const auto multiply_heads = [&](int node, Range units, int thread) {
    const Range own = matrix.strips_on(node);
    Inputs inputs;
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const int64_t head = unit / own.size();
      if (unit == units.begin || unit % own.size() == 0) {
        inputs = scratch_[thread].head_inputs.prepare_alone(context_.kernels, in.head(head), form);
      }
      multiply({&matrix, inputs, {&stack, out.head(head)}},
               {head, node, own.begin + unit % own.size()}, thread);
    }
  };
  context_.team.for_node_ranges([&](int node) { return in.heads * matrix.strips_on(node).size(); },
                                multiply_heads);
}

void Products::multiply(const Job& job, StripPlace place, int thread) {
  const Kernels& kernels = context_.kernels;
  const StripSums* sums =
      scratch_[thread].multiplier.multiply(kernels, *job.matrix, place, job.inputs);
  const auto& [weights, out, bias, accumulate] = job.projection;
  const int64_t column = place.number * kStripRows;
  kernels.store_sums(sums, job.inputs.count(),
                     {.out = out.data + column,
                      .stride = out.stride,
                      .width = job.matrix->rows_in(place.number),
                      .accumulate = accumulate,
                      .bias = bias.size > 0 ? bias.data + column : nullptr});
}

}  // namespace tacit::cpu
