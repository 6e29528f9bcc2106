#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/tensor.h"

namespace tacit {

class PendingFile;
class Progress;

// The plan of one GGUF file whose tensors lie in other files. It is laid out as llama.cpp requires:
// the tensors follow one another in the order of their table, each padded to the alignment.
class GgufOutput {
 public:
  explicit GgufOutput(int64_t alignment) : alignment_(alignment) {}

  // `value` is as GGUF stores it, starting with its type.
  void add_key(std::string_view key, std::string_view value);
  void add_alignment_key();
  void add_shard_keys(int64_t index, int64_t shards, int64_t tensors_in_all);

  // `tensor` must outlive this.
  void add_tensor(const Tensor& tensor);

  const std::vector<const Tensor*>& tensors() const { return tensors_; }

  int64_t file_bytes() const;
  int64_t file_bytes_with(const Tensor& another) const;

  // Copies a few megabytes at a time. `progress` moves on by file_bytes().
  void write(PendingFile& file, Progress& progress) const;

 private:
  int64_t header_bytes() const;

  int64_t alignment_;
  int64_t key_count_ = 0;
  std::string keys_;          // as stored
  std::string tensor_table_;  // as stored
  std::vector<const Tensor*> tensors_;
  int64_t data_bytes_ = 0;
};

}  // namespace tacit
