#pragma once

#include <deque>
#include <span>
#include <vector>

#include "backend/cuda/context.h"

namespace tacit::cuda {

struct GpuCacheStream : CacheStream {
  CacheRows rows;
  CacheRows staging;  // if those are in pinned RAM: room on the card, which all such streams share
};

inline const CacheRows& on_gpu(const CacheStream& stream) {
  return static_cast<const GpuCacheStream&>(stream).rows;
}

// The rows for an op of the current step, which are valid until the next call. Those in pinned RAM
// are copied to the card first, all at once, if the step would read more than there are. Otherwise
// the indexer reads its keys where they are, while attention, which reads a row for every few
// heads, gets a copy of those that it sees.
CacheRows keys_to_score(Context& context, const CacheStream& stream);
CacheRows rows_to_attend_to(Context& context, const CacheStream& stream,
                            const Selection& selection);

// Each entry as one row.
inline CacheRows entry_rows(const Entries& entries) {
  return on_gpu(*entries.stream).across(entries.span());
}

// The cache's memory, on the card or pinned in RAM. Slots are exported in the same bytes as on the
// host.
class CacheStore {
 public:
  // Of the card's memory, for the slots that are being exported or imported.
  static constexpr int64_t kBatchBytes = 32 << 20;

  CacheStore(Context& context, CacheType type);

  bool is_fp8() const { return value_bytes_ == 1; }

  const CacheStream* declare(int64_t heads, int64_t head_dim) {
    return add(heads, head_dim, value_bytes_);
  }
  const CacheStream* declare_for_entries(int64_t width) { return add(1, width, unrounded_bytes()); }
  int64_t slot_bytes() const;
  std::vector<const CacheStream*> streams() const;

  // `pinned` is as in Residency.
  void allocate(int64_t slots, std::span<const int64_t> pinned);

  void copy(int64_t from, int64_t to, int64_t count);
  void export_slots(int64_t first, std::span<std::byte> out);
  void import_slots(int64_t first, std::span<const std::byte> in);

 private:
  int32_t unrounded_bytes() const { return context_.float32 ? 4 : 2; }  // of a value, without FP8
  const CacheStream* add(int64_t heads, int64_t head_dim, int32_t value_bytes);

  // Between the cache and `exported_`, for at most batch_slots_.
  void transfer(int64_t first, int64_t count, bool importing);

  Context& context_;
  int32_t value_bytes_;
  std::deque<GpuCacheStream> streams_;
  std::vector<Memory> memories_;
  Memory table_;
  Memory exported_;
  int64_t batch_slots_ = 0;
};

}  // namespace tacit::cuda
