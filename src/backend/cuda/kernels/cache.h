#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/step_row.h"
#include "backend/cuda/stream.h"
#include "backend/op_arguments.h"

namespace tacit::cuda {

// A cache stream on the card: [heads][slots][dim], and for FP8 also scales [heads][slots].
struct CacheRows {
  std::byte* data = nullptr;
  float* scales = nullptr;
  int64_t slots = 0;
  int32_t heads = 0;
  int32_t dim = 0;
  int32_t value_bytes = 0;  // 4 for float32, 2 for BF16 and 1 for FP8
  int32_t stride = 0;       // in bytes, from one slot to the next

  // The same memory as Entries have it, where a row starts at the first of `span` slots.
  constexpr CacheRows across(int64_t span) const {
    CacheRows wider = *this;
    wider.dim *= static_cast<int32_t>(span);
    return wider;
  }

  constexpr bool is_fp8() const { return value_bytes == 1; }
  constexpr int padded_dim() const { return (dim + 15) / 16 * 16; }  // of a query
  constexpr int row_bytes() const { return dim * value_bytes; }
  constexpr int exported_bytes() const { return row_bytes() + (is_fp8() ? 4 : 0); }
  constexpr std::byte* row(int head, int64_t slot) const {
    return data + (head * slots + slot) * stride;
  }
  constexpr float& scale(int head, int64_t slot) const { return scales[head * slots + slot]; }
};

// A stream, and where its first head lies in an exported slot.
struct ExportedStream {
  CacheRows rows;
  int64_t offset = 0;
};

// Moves slots between the cache and the order in which they are exported.
struct SlotTransfer {
  const ExportedStream* streams = nullptr;
  int64_t stream_count = 0;
  int64_t first_slot = 0;
  int64_t slot_count = 0;
  int64_t slot_bytes = 0;
  std::byte* exported = nullptr;
  bool importing = false;
};

void transfer_slots(Stream& stream, const SlotTransfer& job);

// Copies the cached rows that a step's rows attend to, each to its own slot. There is one head.
struct SeenRowCopy {
  const StepRow* step = nullptr;
  Selection selection;
  CacheRows from;
  CacheRows to;
};

void copy_seen_rows(Stream& stream, const SeenRowCopy& job, int64_t rows, int64_t most_seen);

}  // namespace tacit::cuda
