#include "checkpoint/stored_tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace tacit {
namespace {

// Far beyond any file, and small enough that a size in bytes cannot overflow.
constexpr int64_t kMaxValues = int64_t{1} << 56;

std::optional<int64_t> count_values(const Shape& shape) {
  int64_t values = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || (extent > 0 && values > kMaxValues / extent)) return std::nullopt;
    values *= extent;
  }
  return values;
}

}  // namespace

Tensor map_tensor(StoredTensor stored, const std::shared_ptr<const MappedFile>& file,
                  uint64_t data_start) {
  const std::string& path = file->path().native();
  const std::optional<WeightType> type = find_weight_type(stored.type_name);
  if (stored.type_name.empty()) fail("{}: tensor {} has no type", path, stored.name);
  const std::optional<int64_t> values = count_values(stored.shape);
  if (!values) {
    fail("{}: tensor {} has the impossible shape {}", path, stored.name, shape_text(stored.shape));
  }
  const BlockLayout& layout = block_layout(type.value_or(WeightType::kF32));
  if ((stored.shape.empty() ? 1 : stored.shape.back()) % layout.values != 0) {
    fail("{}: tensor {} has shape {}, but a row of {} is a multiple of {} values", path,
         stored.name, shape_text(stored.shape), layout.name, layout.values);
  }
  const auto size = type ? static_cast<uint64_t>(stored_bytes(*type, *values)) : stored.size;
  const auto data = file->bytes().subspan(std::min<uint64_t>(data_start, file->bytes().size()));
  if (stored.offset > data.size() || size > data.size() - stored.offset) {
    fail("{}: truncated: tensor {} needs {} bytes at offset {}, but the file has {} bytes of data",
         path, stored.name, size, stored.offset, data.size());
  }
  return {.name = std::move(stored.name),
          .type = type.value_or(WeightType::kF32),
          .shape = std::move(stored.shape),
          .data = data.subspan(stored.offset, size),
          .file = file,
          .foreign_type = type ? "" : stored.type_name};
}

void reject_overlaps(std::span<const Tensor> tensors) {
  std::vector<const Tensor*> in_file_order;
  for (const Tensor& tensor : tensors) {
    if (!tensor.data.empty()) in_file_order.push_back(&tensor);
  }
  std::ranges::sort(in_file_order, {}, [](const Tensor* tensor) { return tensor->data.data(); });
  for (size_t i = 1; i < in_file_order.size(); ++i) {
    const Tensor& before = *in_file_order[i - 1];
    const Tensor& after = *in_file_order[i];
    if (before.data.data() + before.data.size() > after.data.data()) {
      fail("{}: tensors {} and {} overlap", after.file->path().string(), before.name, after.name);
    }
  }
}

std::string_view type_name(const Tensor& tensor) {
  return tensor.foreign_type.empty() ? block_layout(tensor.type).name : tensor.foreign_type;
}

std::string shape_text(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

}  // namespace tacit
