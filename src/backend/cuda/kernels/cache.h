#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/stream.h"

namespace tacit::cuda {

// A cache stream on the card: [heads][slots][padded_dim], and for FP8 also scales [heads][slots].
// A row is padded with zeros to a multiple of 16 values, so that it can be read 16 bytes at a time.
struct CacheRows {
  std::byte* data = nullptr;
  float* scales = nullptr;
  int64_t slots = 0;
  int32_t heads = 0;
  int32_t dim = 0;
  int32_t value_bytes = 0;  // 4 for float32, 2 for BF16 and 1 for FP8

  constexpr bool is_fp8() const { return value_bytes == 1; }
  constexpr int padded_dim() const { return (dim + 15) / 16 * 16; }
  constexpr int row_bytes() const { return padded_dim() * value_bytes; }
  constexpr int exported_bytes() const { return dim * value_bytes + (is_fp8() ? 4 : 0); }
  constexpr std::byte* row(int head, int64_t slot) const {
    return data + (head * slots + slot) * row_bytes();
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

}  // namespace tacit::cuda
