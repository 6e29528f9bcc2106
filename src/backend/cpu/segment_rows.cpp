#include "backend/cpu/segment_rows.h"

#include <algorithm>

#include "backend/fp8.h"

namespace tacit::cpu {

const std::byte* const* SegmentRows::find(const Context& context, const HostCacheStream& stream,
                                          std::span<const int32_t> slots, int64_t head) {
  const int64_t count = std::ssize(slots);
  const HostCacheStream::Head rows = stream.head(head);
  for (int64_t i = 0; i < count; ++i) rows_[i] = rows.at(slots[i]);
  if (stream.format != CacheFormat::kFp8) return rows_.data();

  constexpr int64_t kBytesAhead = 4 << 10;
  const int64_t width = stream.head_dim();
  const int64_t rows_ahead = divide_up(kBytesAhead, width);
  for (int64_t i = 0; i < std::min(rows_ahead, count); ++i) __builtin_prefetch(rows_[i]);
  const InputForm form = context.cache_form();
  const int64_t stride = input_bytes(form, width);
  auto* out = widened_.reserve<std::byte>(kSegmentKeys * stride);
  for (int64_t i = 0; i < count; ++i, out += stride) {
    const float scale = fp8_row_scale(rows_[i], width);
    const std::byte* ahead = rows_[std::min(i + rows_ahead, count - 1)];
    context.kernels.widen_fp8(rows_[i], width, scale, form, ahead, out);
    rows_[i] = out;
  }
  return rows_.data();
}

}  // namespace tacit::cpu
