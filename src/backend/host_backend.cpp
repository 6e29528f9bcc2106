#include "backend/host_backend.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"

namespace tacit {

HostMatrix::HostMatrix(Tensor stored, MatrixUse matrix_use)
    : tensor(std::move(stored)), use(matrix_use) {
  const Shape& shape = tensor.shape;
  check(shape.size() == 2 || shape.size() == 3, "a matrix has two or three dimensions");
  count = shape.size() == 3 ? shape[0] : 1;
  outputs = shape[shape.size() - 2];
  inputs = shape.back();
  row_bytes = stored_bytes(tensor.type, inputs);
}

HostBackend::HostBackend(int threads, CacheFormat cache_format)
    : team_(threads), cache_format_(cache_format) {}

const Matrix* HostBackend::declare_matrix(const Tensor& tensor, MatrixUse use) {
  return keep(std::make_unique<HostMatrix>(tensor, use));
}

const Matrix* HostBackend::keep(std::unique_ptr<HostMatrix> matrix) {
  return matrices_.emplace_back(std::move(matrix)).get();
}

const CacheStream* HostBackend::declare_cache_stream(int64_t width) {
  HostCacheStream& stream = cache_streams_.emplace_back();
  stream.width = width;
  stream.format = cache_format_;
  return &stream;
}

Vector HostBackend::upload(std::span<const float> values) {
  auto* copy = allocate_array<float>(std::ssize(values));
  std::ranges::copy(values, copy);
  return {copy, std::ssize(values)};
}

std::byte* HostBackend::allocate(int64_t bytes) {
  return buffers_.emplace_back(bytes).data();
}

int64_t HostBackend::weight_bytes() const {
  std::set<const std::byte*> counted;  // tied embeddings are declared twice
  int64_t bytes = 0;
  for (const auto& matrix : matrices_) {
    if (counted.insert(matrix->tensor.data.data()).second) bytes += std::ssize(matrix->tensor.data);
  }
  return bytes;
}

int64_t HostBackend::cache_bytes_per_slot() const {
  int64_t bytes = 0;
  for (const HostCacheStream& stream : cache_streams_) bytes += stream.row_bytes();
  return bytes;
}

void HostBackend::load(int64_t cache_slots, const std::function<void(double)>& /*progress*/) {
  for (HostCacheStream& stream : cache_streams_) {
    stream.memory = Buffer(cache_slots * stream.row_bytes());
  }
}

void HostBackend::begin_step(const Step& step) {
  team_.bind_caller();
  step_ = &step;
  longest_context_ = step.positions.empty() ? 0 : std::ranges::max(step.positions) + 1;
}

std::span<const float> HostBackend::read(Rows rows) {
  check(rows.stride == rows.width, "the rows to read are contiguous");
  return {rows.data, static_cast<size_t>(rows.count * rows.width)};
}

bool HostBackend::context_may_exceed(int64_t positions) const {
  return longest_context_ > positions;
}

void HostBackend::for_each_row(Rows rows, FunctionRef<void(int64_t)> body) {
  constexpr int64_t kValuesWorthAThread = 8192;
  team_.for_ranges(
      rows.count,
      [&](Range range, int /*thread*/) {
        for (int64_t row = range.begin; row < range.end; ++row) body(row);
      },
      divide_up(kValuesWorthAThread, rows.width));
}

}  // namespace tacit
