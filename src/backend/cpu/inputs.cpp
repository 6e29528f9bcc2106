#include "backend/cpu/inputs.h"

namespace tacit::cpu {

Inputs InputBuffer::reserve(int64_t count, int64_t width, InputForm form) {
  // An odd number of cache lines spreads the rows of a tile over the sets of the cache.
  constexpr int64_t kLine = 64;
  stride_ = (divide_up(input_bytes(form, width), kLine) | 1) * kLine;
  memory_.reserve<std::byte>(count * stride_);
  rows_.resize(count);
  for (int64_t index = 0; index < count; ++index) rows_[index] = row(index);
  return {form, rows_};
}

Inputs InputBuffer::prepare(const Context& context, Rows source, InputForm form) {
  constexpr int64_t kValuesWorthAThread = 8192;
  const Inputs inputs = reserve(source.count, source.width, form);
  context.team.for_ranges(
      source.count,
      [&](Range rows, int /*thread*/) { convert(context.kernels, source, form, rows); },
      divide_up(kValuesWorthAThread, source.width));
  return inputs;
}

Inputs InputBuffer::prepare_alone(const Kernels& kernels, Rows source, InputForm form) {
  const Inputs inputs = reserve(source.count, source.width, form);
  convert(kernels, source, form, {0, source.count});
  return inputs;
}

void InputBuffer::convert(const Kernels& kernels, Rows source, InputForm form, Range rows) const {
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    kernels.prepare_input(source.row(index), source.width, form, row(index));
  }
}

}  // namespace tacit::cpu
