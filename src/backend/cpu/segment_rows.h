#pragma once

#include <array>
#include <span>

#include "backend/cpu/context.h"

namespace tacit::cpu {

// Finds one segment of cached rows for the attention kernels, which read them in the context's
// cache form. Rows in that form stay where they are. FP8 rows are widened into scratch that fits a
// core's own cache, so the work depends on the rows attended to and never on the size of the pool.
class SegmentRows {
 public:
  // Points at one head of each slot, until the next call.
  const std::byte** find(const Context& context, const HostCacheStream& stream,
                         std::span<const int32_t> slots, int64_t head = 0);

 private:
  std::array<const std::byte*, kSegmentKeys> rows_;
  Buffer widened_;
};

}  // namespace tacit::cpu
