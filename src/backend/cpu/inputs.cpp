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

Inputs InputBuffer::prepare(const Context& context, HeadRows source, InputForm form) {
  constexpr int64_t kValuesWorthAThread = 8192;
  const int64_t rows = source.first_head.count;
  const Inputs inputs = reserve(rows * source.heads, source.width(), form);
  context.team.for_ranges(
      inputs.count(),
      [&](Range pieces, int /*thread*/) {
        for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
          const int64_t source_row = piece / source.heads;
          const int64_t head = piece % source.heads;
          context.kernels.prepare_input(source.at(source_row, head), source.width(), form,
                                        row(head * rows + source_row));
        }
      },
      divide_up(kValuesWorthAThread, source.width()));
  return inputs;
}

}  // namespace tacit::cpu
