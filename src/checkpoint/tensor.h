#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/weight_type.h"

namespace tacit {

class Buffer;
class MappedFile;

// Dimensions, outermost first: a matrix is {outputs, inputs}.
using Shape = std::vector<int64_t>;

enum class PageAdvice {
  kPrefetch,  // start reading them from the disk
  kRelease,   // take them out of this process's resident memory
};

// Rows that lie somewhere in one piece.
struct RowsInPlace {
  const std::byte* data = nullptr;   // null if they do not
  const MappedFile* file = nullptr;  // null for ordinary memory
};

// The rows of a tensor that no file holds in one piece. Any thread may call it.
class RowSource {
 public:
  virtual ~RowSource() = default;

  virtual void read(int64_t first, int64_t count, std::byte* out) const = 0;

  // Where a file holds these rows just as read() would write them.
  virtual RowsInPlace find(int64_t /*first*/, int64_t /*count*/) const { return {}; }

  // Acts on the pages that these rows are read from.
  virtual void advise(int64_t first, int64_t count, PageAdvice advice) const = 0;
};

// A tensor of a checkpoint: rows of shape.back() values, each a whole number of blocks of `type`.
// Rows are counted through a whole stack of matrices.
struct Tensor {
  int64_t row_bytes() const { return stored_bytes(type, shape.empty() ? 1 : shape.back()); }

  int64_t rows() const {
    int64_t count = 1;
    for (size_t i = 0; i + 1 < shape.size(); ++i) count *= shape[i];
    return count;
  }

  int64_t stored_size() const { return rows() * row_bytes(); }

  // What the decoded values of matrix `index` of the stack must be multiplied by.
  float scale(int64_t index) const { return scales.empty() ? 1 : scales[index]; }

  // Writes count * row_bytes() bytes. Any thread may call it.
  void read_rows(int64_t first, int64_t count, std::byte* out) const {
    if (source) return source->read(first, count, out);
    std::memcpy(out, data.data() + first * row_bytes(), count * row_bytes());
  }

  RowsInPlace find_rows(int64_t first, int64_t count) const {
    if (source) return source->find(first, count);
    return {data.data() + first * row_bytes(), file.get()};
  }

  // The same bytes: where they lie if they can be, and otherwise in `scratch`.
  const std::byte* view_rows(int64_t first, int64_t count, Buffer& scratch) const;

  void advise_rows(int64_t first, int64_t count, PageAdvice advice) const;

  // Decodes `out.size()` values, a whole number of rows, from row `first` on, with their scales.
  void decode_rows(int64_t first, std::span<float> out) const;

  std::string name;  // as its file spells it
  WeightType type = WeightType::kF32;
  Shape shape;
  std::span<const std::byte> data;          // empty when there is a `source`
  std::shared_ptr<const MappedFile> file;   // holds `data`; null when that is ordinary memory
  std::shared_ptr<const RowSource> source;  // for rows that are assembled on reading
  std::vector<float> scales;                // one for each matrix of the stack, or none

  // The file's name for a type that is no WeightType, such as U8; `type` then means nothing, and
  // `data` is empty unless the file says how long it is. No model is given such a tensor.
  std::string foreign_type;
};

}  // namespace tacit
