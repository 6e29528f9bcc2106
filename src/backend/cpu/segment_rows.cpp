#include "backend/cpu/segment_rows.h"

namespace tacit::cpu {

const std::byte** SegmentRows::find(const Context& context, const HostCacheStream& stream,
                                    std::span<const int32_t> slots, int64_t head) {
  const int64_t count = std::ssize(slots);
  const HostCacheStream::Head rows = stream.head(head);
  for (int64_t i = 0; i < count; ++i) rows_[i] = rows.at(slots[i]);
  if (stream.format != CacheFormat::kFp8) return rows_.data();

  const int64_t width = stream.head_dim();
  const InputForm form = context.cache_form();
  auto* out = widened_.reserve<std::byte>(kSegmentKeys * input_bytes(form, width));
  context.kernels.widen_fp8(rows_.data(), count, width, form, out);
  return rows_.data();
}

}  // namespace tacit::cpu
