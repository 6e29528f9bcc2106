#include "checkpoint/assembly/stacks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "checkpoint/slicing.h"
#include "checkpoint/tensor_table.h"

namespace tacit {
namespace {

// Each matrix is a run of rows of some other tensor.
class JoinedRows final : public ColumnSource {
 public:
  struct Run {
    std::shared_ptr<const Tensor> tensor;
    int64_t first = 0;
  };

  JoinedRows(std::vector<Run> runs, int64_t run_rows)
      : runs_(std::move(runs)), run_rows_(run_rows) {}

  void read(int64_t first, int64_t count, std::byte* out) const override {
    for_each_matrix(first, count, run_rows_, [&](int64_t index, Range rows, int64_t before) {
      const auto& [tensor, start] = runs_[index];
      tensor->read_rows(start + rows.begin, rows.size(), out + before * tensor->row_bytes());
    });
  }

  void read_columns(int64_t first, int64_t count, Range columns, std::byte* out) const override {
    for_each_matrix(first, count, run_rows_, [&](int64_t index, Range rows, int64_t before) {
      const auto& [tensor, start] = runs_[index];
      read_tensor_columns(*tensor, start + rows.begin, rows.size(), columns,
                          out + before * stored_bytes(tensor->type, columns.size()));
    });
  }

  RowsInPlace find(int64_t first, int64_t count) const override {
    if (first % run_rows_ + count > run_rows_) return {};
    const auto& [tensor, start] = runs_[first / run_rows_];
    return tensor->find_rows(start + first % run_rows_, count);
  }

  void advise(int64_t first, int64_t count, PageAdvice advice) const override {
    for_each_matrix(first, count, run_rows_, [&](int64_t index, Range rows, int64_t /*before*/) {
      runs_[index].tensor->advise_rows(runs_[index].first + rows.begin, rows.size(), advice);
    });
  }

 private:
  std::vector<Run> runs_;
  int64_t run_rows_;
};

// Row r of a matrix is column r of the same matrix in another stack.
class TransposedRows final : public RowSource {
 public:
  explicit TransposedRows(Tensor stack)
      : stack_(std::move(stack)), height_(stack_.shape[1]), width_(stack_.shape[2]) {}

  WeightType type() const { return is_quantised() ? WeightType::kF32 : stack_.type; }

  void read(int64_t first, int64_t count, std::byte* out) const override {
    Buffer scratch;
    for_each_matrix(first, count, width_, [&](int64_t index, Range columns, int64_t before) {
      const std::byte* matrix = stack_.view_rows(index * height_, height_, scratch);
      transpose(matrix, columns, out + before * stored_bytes(type(), height_));
    });
  }

  void advise(int64_t first, int64_t count, PageAdvice advice) const override {
    for_each_matrix(first, count, width_, [&](int64_t index, Range /*columns*/, int64_t /*done*/) {
      stack_.advise_rows(index * height_, height_, advice);
    });
  }

 private:
  bool is_quantised() const { return block_layout(stack_.type).values > 1; }

  void transpose(const std::byte* matrix, Range columns, std::byte* out) const {
    const int64_t block = block_layout(stack_.type).values;
    const int64_t skipped = columns.begin % block;
    const int64_t first_byte = stored_bytes(stack_.type, columns.begin - skipped);
    const int64_t row_bytes = stack_.row_bytes();
    const bool halves = block_layout(type()).bytes == 2;
    std::vector<float> decoded(is_quantised() ? round_up(skipped + columns.size(), block) : 0);
    for (int64_t row = 0; row < height_; ++row) {
      const std::byte* values = matrix + row * row_bytes + first_byte;
      if (!decoded.empty()) {
        decode_weights(stack_.type, values, decoded);
        values = reinterpret_cast<const std::byte*>(&decoded[skipped]);
      }
      if (halves) {
        write_column<2>(values, columns.size(), out + 2 * row);
      } else {
        write_column<4>(values, columns.size(), out + 4 * row);
      }
    }
  }

  template <int64_t kValueBytes>
  void write_column(const std::byte* values, int64_t count, std::byte* out) const {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(out + i * height_ * kValueBytes, values + i * kValueBytes, kValueBytes);
    }
  }

  Tensor stack_;
  int64_t height_;
  int64_t width_;
};

}  // namespace

Tensor stack_matrices(std::string name, std::vector<Tensor> matrices) {
  const Tensor first = matrices.front();
  Tensor stack{.name = std::move(name),
               .type = first.type,
               .shape = {std::ssize(matrices), first.shape[0], first.shape[1]},
               .file = first.file};
  const bool scaled =
      std::ranges::any_of(matrices, [](const Tensor& matrix) { return !matrix.scales.empty(); });
  std::vector<JoinedRows::Run> runs;
  for (Tensor& matrix : matrices) {
    if (matrix.type != first.type) {
      reject_tensor(matrix, fmt::format("is {}, but {} is {}; the parts of a stack must agree",
                                        block_layout(matrix.type).name, first.name,
                                        block_layout(first.type).name));
    }
    if (scaled) stack.scales.push_back(matrix.scale(0));
    runs.push_back({std::make_shared<const Tensor>(std::move(matrix))});
  }
  stack.source = std::make_shared<JoinedRows>(std::move(runs), first.shape[0]);
  return stack;
}

Tensor join_matrices(std::string name, std::vector<Tensor> parts) {
  const int64_t rows = (std::ssize(parts) - 1) * parts.front().rows() + parts.back().rows();
  Tensor joined = stack_matrices(std::move(name), std::move(parts));
  joined.shape = {rows, joined.shape.back()};
  return joined;
}

Tensor slice_matrices(const Tensor& whole, int64_t count, int64_t first_row, int64_t rows) {
  Tensor stack{.name = whole.name,
               .type = whole.type,
               .shape = {count, rows, whole.shape.back()},
               .file = whole.file};
  const auto shared = std::make_shared<const Tensor>(whole);
  std::vector<JoinedRows::Run> runs;
  for (int64_t index = 0; index < count; ++index) {
    runs.push_back({shared, index * (whole.rows() / count) + first_row});
    if (whole.scales.empty()) continue;
    stack.scales.push_back(whole.scales[index * std::ssize(whole.scales) / count]);
  }
  stack.source = std::make_shared<JoinedRows>(std::move(runs), rows);
  return stack;
}

Tensor as_one_matrix(Tensor slices) {
  slices.shape = {slices.rows(), slices.shape.back()};
  if (!slices.scales.empty()) slices.scales.resize(1);
  return slices;
}

Tensor transpose_matrices(const Tensor& stack) {
  const auto rows = std::make_shared<TransposedRows>(stack);
  return {.name = stack.name,
          .type = rows->type(),
          .shape = {stack.shape[0], stack.shape[2], stack.shape[1]},
          .file = stack.file,
          .source = rows,
          .scales = stack.scales};
}

}  // namespace tacit
