#include "backend/cpu/products.h"

#include <optional>

namespace tacit::cpu {

const StripSums* StripMultiplier::multiply(const Kernels& kernels, const PackedMatrix& matrix,
                                           StripPlace place, Inputs inputs) {
  kernels.multiply({.type = matrix.type,
                    .strip = matrix.strip(place.index, place.node, place.number, packed_strip_),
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

void Products::linear(Rows in, std::span<const Projection> projections) {
  std::array<std::optional<Inputs>, kInputForms> prepared;
  jobs_.clear();
  for (const Projection& projection : projections) {
    const InputForm form = context_.input_form(*projection.weights);
    const auto slot = static_cast<size_t>(form);
    if (!prepared[slot]) prepared[slot] = input_buffers_[slot].prepare(context_, in, form);
    add(0, *prepared[slot], projection);
  }
  run();
}

void Products::per_head(HeadRows in, const Matrix& stack, HeadRows out) {
  const InputForm form = context_.input_form(stack);
  const Inputs inputs = input_buffers_[static_cast<size_t>(form)].prepare(context_, in, form);
  const int64_t rows = in.first_head.count;
  jobs_.clear();
  for (int64_t head = 0; head < in.heads; ++head) {
    add(head, inputs.slice({head * rows, (head + 1) * rows}), {&stack, out.head(head)});
  }
  run();
}

void Products::add(int64_t index, Inputs inputs, Projection projection) {
  const Rows out = projection.out;
  for_each_input_block(inputs.count(), [&](Range block) {
    projection.out = out.slice(block.begin, block.size());
    jobs_.add({&packed(*projection.weights), index, inputs.slice(block), projection});
  });
}

void Products::run() {
  const Kernels& kernels = context_.kernels;
  jobs_.run(context_.team, [&](const Job& job, int node, int64_t strip, int thread) {
    const StripSums* sums =
        multipliers_[thread].multiply(kernels, *job.matrix, {job.index, node, strip}, job.inputs);
    const auto& [weights, out, bias, accumulate] = job.projection;
    const int64_t column = strip * kStripRows;
    kernels.store_sums(sums, job.inputs.count(),
                       {.out = out.data + column,
                        .stride = out.stride,
                        .width = job.matrix->rows_in(strip),
                        .accumulate = accumulate,
                        .bias = bias.size > 0 ? bias.data + column : nullptr});
  });
}

}  // namespace tacit::cpu
