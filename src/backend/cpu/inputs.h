#pragma once

#include <span>
#include <vector>

#include "backend/cpu/context.h"
#include "backend/op_arguments.h"

namespace tacit::cpu {

// Rows of activations, in the form that multiplies some weights.
struct Inputs {
  InputForm form = InputForm::kFloat;
  std::span<const std::byte* const> rows;

  int64_t count() const { return std::ssize(rows); }
  Inputs slice(Range range) const { return {form, rows.subspan(range.begin, range.size())}; }
};

// Activations seen as [rows][heads][width]. Heads need not be adjacent.
struct HeadRows {
  Rows first_head;
  int64_t heads = 1;
  int64_t head_stride = 0;

  // `rows` cut into `heads` equal heads.
  static HeadRows split(Rows rows, int64_t heads) {
    return {rows.columns(0, rows.width / heads), heads, rows.width / heads};
  }

  // The same columns of every head.
  HeadRows columns(int64_t first, int64_t values) const {
    return {first_head.columns(first, values), heads, head_stride};
  }

  int64_t width() const { return first_head.width; }
  Rows head(int64_t index) const { return first_head.columns(index * head_stride, width()); }
  float* at(int64_t row, int64_t head) const { return first_head.row(row) + head * head_stride; }
  std::span<const float> values(int64_t row, int64_t head) const {
    return {at(row, head), static_cast<size_t>(width())};
  }
};

// Holds one set of inputs at a time.
class InputBuffer {
 public:
  // Converts activations, with the team or on this thread alone.
  Inputs prepare(const Context& context, Rows source, InputForm form);
  Inputs prepare_alone(const Kernels& kernels, Rows source, InputForm form);

  // Makes room for inputs that the caller writes through row().
  Inputs reserve(int64_t count, int64_t width, InputForm form);
  std::byte* row(int64_t index) const { return memory_.data() + index * stride_; }
  int64_t stride() const { return stride_; }

 private:
  void convert(const Kernels& kernels, Rows source, InputForm form, Range rows) const;

  Buffer memory_;
  int64_t stride_ = 0;
  std::vector<const std::byte*> rows_;
};

}  // namespace tacit::cpu
