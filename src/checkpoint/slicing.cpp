#include "checkpoint/slicing.h"

#include <cstring>
#include <memory>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"

namespace tacit {
namespace {

class SlicedRows final : public RowSource {
 public:
  SlicedRows(Tensor whole, TensorPart part) : whole_(std::move(whole)), part_(std::move(part)) {}

  void read(int64_t first, int64_t count, std::byte* out) const override {
    const int64_t row_bytes = stored_bytes(whole_.type, part_.columns.size());
    for_each_matrix(first, count, height(), [&](int64_t index, Range rows, int64_t before) {
      read_tensor_columns(whole_, whole_row(index, rows.begin), rows.size(), part_.columns,
                          out + before * row_bytes);
    });
  }

  RowsInPlace find(int64_t first, int64_t count) const override {
    if (part_.columns.size() < whole_.shape.back() || first % height() + count > height())
      return {};
    return whole_.find_rows(whole_row(first / height(), first % height()), count);
  }

  void advise(int64_t first, int64_t count, PageAdvice advice) const override {
    for_each_matrix(first, count, height(), [&](int64_t index, Range rows, int64_t /*before*/) {
      whole_.advise_rows(whole_row(index, rows.begin), rows.size(), advice);
    });
  }

 private:
  int64_t height() const { return part_.rows.size(); }

  int64_t whole_row(int64_t index, int64_t row) const {
    return part_.matrices[index] * whole_.shape[whole_.shape.size() - 2] + part_.rows.begin + row;
  }

  Tensor whole_;
  TensorPart part_;
};

}  // namespace

Tensor slice_tensor(const Tensor& whole, TensorPart part) {
  const int64_t block = block_layout(whole.type).values;
  check(!part.matrices.empty() && part.rows.size() > 0 && part.columns.size() > 0 &&
            part.columns.begin % block == 0 && part.columns.end % block == 0,
        "a part of a tensor is some whole blocks");
  Tensor slice{.name = whole.name,
               .type = whole.type,
               .shape = {part.rows.size(), part.columns.size()},
               .file = whole.file};
  if (whole.shape.size() == 3) slice.shape.insert(slice.shape.begin(), std::ssize(part.matrices));
  if (!whole.scales.empty()) {
    for (const int64_t matrix : part.matrices) slice.scales.push_back(whole.scales[matrix]);
  }
  slice.source = std::make_shared<SlicedRows>(whole, std::move(part));
  return slice;
}

void read_tensor_columns(const Tensor& tensor, int64_t first, int64_t count, Range columns,
                         std::byte* out) {
  if (columns.size() == tensor.shape.back()) return tensor.read_rows(first, count, out);
  if (const auto* source = dynamic_cast<const ColumnSource*>(tensor.source.get())) {
    return source->read_columns(first, count, columns, out);
  }
  const int64_t skipped = stored_bytes(tensor.type, columns.begin);
  const int64_t bytes = stored_bytes(tensor.type, columns.size());
  Buffer scratch;
  for (int64_t row = first; row < first + count; ++row, out += bytes) {
    std::memcpy(out, tensor.view_rows(row, 1, scratch) + skipped, bytes);
  }
}

}  // namespace tacit
