#pragma once

#include <memory>
#include <span>

#include "base/arithmetic.h"
#include "base/files.h"
#include "checkpoint/tensor.h"

namespace tacit {

// The rows of a tensor of any type.
class StoredRows {
 public:
  explicit StoredRows(const Tensor& tensor)
      : file_(tensor.file), data_(tensor.data), row_bytes_(std::ssize(data_) / tensor.shape[0]) {}

  int64_t rows() const { return std::ssize(data_) / row_bytes_; }
  const std::byte* row(int64_t index) const { return data_.data() + index * row_bytes_; }

  void advise(Range rows, PageAdvice advice) const {
    if (!file_) return;
    const std::span bytes(row(rows.begin), row(rows.end));
    if (advice == PageAdvice::kPrefetch) {
      file_->prefetch(bytes);
    } else {
      file_->release(bytes);
    }
  }

 private:
  std::shared_ptr<const MappedFile> file_;
  std::span<const std::byte> data_;
  int64_t row_bytes_;
};

}  // namespace tacit
