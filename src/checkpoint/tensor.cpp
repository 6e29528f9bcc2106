#include "checkpoint/tensor.h"

#include "base/buffer.h"
#include "base/files.h"

namespace tacit {

const std::byte* Tensor::view_rows(int64_t first, int64_t count, Buffer& scratch) const {
  if (!source) return data.data() + first * row_bytes();
  if (const std::byte* in_place = source->find(first, count).data) return in_place;
  auto* out = scratch.reserve<std::byte>(count * row_bytes());
  source->read(first, count, out);
  return out;
}

void Tensor::advise_rows(int64_t first, int64_t count, PageAdvice advice) const {
  if (source) return source->advise(first, count, advice);
  if (!file) return;
  const auto bytes = data.subspan(first * row_bytes(), count * row_bytes());
  if (advice == PageAdvice::kPrefetch) {
    file->prefetch(bytes);
  } else {
    file->release(bytes);
  }
}

void Tensor::decode_rows(int64_t first, std::span<float> out) const {
  const int64_t width = shape.empty() ? 1 : shape.back();
  const int64_t count = std::ssize(out) / width;
  std::vector<std::byte> assembled(source ? count * row_bytes() : 0);
  if (source) source->read(first, count, assembled.data());
  decode_weights(type, source ? assembled.data() : data.data() + first * row_bytes(), out);
  if (scales.empty()) return;
  const int64_t matrix_rows = rows() / std::ssize(scales);
  for (int64_t row = 0; row < count; ++row) {
    const float factor = scales[(first + row) / matrix_rows];
    for (float& value : out.subspan(row * width, width)) value *= factor;
  }
}

}  // namespace tacit
