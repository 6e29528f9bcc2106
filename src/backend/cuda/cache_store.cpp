#include "backend/cuda/cache_store.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tacit::cuda {
namespace {

constexpr int64_t kCacheAlignment = 256;

int64_t room_for(const CacheStream& stream, int64_t slots) {
  return slots * stream.row_bytes + 2 * kCacheAlignment;
}

// Returns where the next stream may start.
std::byte* place_rows(CacheRows& rows, int64_t slots, std::byte* memory) {
  rows.slots = slots;
  rows.data = memory;
  memory += round_up(rows.heads * slots * rows.row_bytes(), kCacheAlignment);
  if (!rows.is_fp8()) return memory;
  rows.scales = reinterpret_cast<float*>(memory);
  return memory + round_up(rows.heads * slots * int64_t{sizeof(float)}, kCacheAlignment);
}

const CacheRows& staging_of(const CacheStream& stream) {
  return static_cast<const GpuCacheStream&>(stream).staging;
}

// Returns whether it did, if a token sees at most `most_seen` rows.
bool stage_whole_if_fewer(Context& context, const CacheStream& stream, int64_t most_seen) {
  const CacheRows& rows = on_gpu(stream);
  const CacheRows& staging = staging_of(stream);
  const Range slots = context.step.slots();
  int64_t seen = 0;
  for (const RowRun& run : context.step.runs())
    seen += run.count * std::min(run.longest, most_seen);
  if (slots.size() == 0 || seen <= slots.size()) return false;
  context.stream().copy(staging.row(0, slots.begin), rows.row(0, slots.begin),
                        slots.size() * rows.stride);
  if (rows.is_fp8()) {
    context.stream().copy(&staging.scale(0, slots.begin), &rows.scale(0, slots.begin),
                          slots.size() * int64_t{sizeof(float)});
  }
  return true;
}

}  // namespace

CacheRows keys_to_score(Context& context, const CacheStream& stream) {
  const CacheRows& staging = staging_of(stream);
  const bool is_staged =
      staging.data != nullptr && stage_whole_if_fewer(context, stream, INT64_MAX);
  return is_staged ? staging : on_gpu(stream);
}

CacheRows rows_to_attend_to(Context& context, const CacheStream& stream,
                            const Selection& selection) {
  const CacheRows& staging = staging_of(stream);
  if (staging.data == nullptr) return on_gpu(stream);
  const std::vector<RowRun>& runs = context.step.runs();
  const int64_t most_seen = std::min(std::ranges::max(runs, {}, &RowRun::longest).longest,
                                     selection.slots != nullptr ? selection.stride() : INT64_MAX);
  if (!stage_whole_if_fewer(context, stream, most_seen)) {
    copy_seen_rows(context.stream(), {context.step.rows(), selection, on_gpu(stream), staging},
                   runs.back().first + runs.back().count, most_seen);
  }
  return staging;
}

CacheStore::CacheStore(Context& context, CacheType type)
    : context_(context), value_bytes_(type == CacheType::kFp8 ? 1 : unrounded_bytes()) {}

const CacheStream* CacheStore::add(int64_t heads, int64_t head_dim, int32_t value_bytes) {
  GpuCacheStream& stream = streams_.emplace_back();
  stream.rows = {.heads = static_cast<int32_t>(heads),
                 .dim = static_cast<int32_t>(head_dim),
                 .value_bytes = value_bytes,
                 .stride = static_cast<int32_t>(head_dim * value_bytes)};
  stream.width = heads * head_dim;
  stream.heads = heads;
  stream.row_bytes = heads * stream.rows.exported_bytes();
  return &stream;
}

int64_t CacheStore::slot_bytes() const {
  int64_t bytes = 0;
  for (const GpuCacheStream& stream : streams_) bytes += stream.row_bytes;
  return bytes;
}

std::vector<const CacheStream*> CacheStore::streams() const {
  std::vector<const CacheStream*> all;
  all.reserve(streams_.size());
  for (const GpuCacheStream& stream : streams_) all.push_back(&stream);
  return all;
}

void CacheStore::allocate(int64_t slots, std::span<const int64_t> pinned) {
  if (streams_.empty() || slots == 0) return;
  int64_t card_bytes = 0;
  int64_t staging_bytes = 0;
  for (const GpuCacheStream& stream : streams_) card_bytes += room_for(stream, slots);
  for (const int64_t index : pinned) {
    check(streams_.at(index).heads == 1, "a KV tensor in RAM has one head");
    card_bytes -= room_for(streams_[index], slots);
    staging_bytes = std::max(staging_bytes, room_for(streams_[index], slots));
  }
  std::byte* staging = memories_.emplace_back(staging_bytes).data();
  std::byte* next = memories_.emplace_back(card_bytes).data();

  std::vector<ExportedStream> table;
  int64_t offset = 0;
  for (GpuCacheStream& stream : streams_) {
    if (std::ranges::count(pinned, std::ssize(table)) == 0) {
      next = place_rows(stream.rows, slots, next);
    } else {
      stream.staging = stream.rows;
      place_rows(stream.staging, slots, staging);
      place_rows(stream.rows, slots,
                 memories_.emplace_back(room_for(stream, slots), Place::kPinned).data());
    }
    table.push_back({stream.rows, std::exchange(offset, offset + stream.row_bytes)});
  }
  table_ = Memory(static_cast<int64_t>(std::span(table).size_bytes()));
  context_.stream().copy(table_.data(), table.data(), table_.size());
  context_.stream().synchronize();
  batch_slots_ = std::clamp<int64_t>(kBatchBytes / offset, 1, slots);
  exported_ = Memory(batch_slots_ * offset);
}

void CacheStore::transfer(int64_t first, int64_t count, bool importing) {
  transfer_slots(context_.stream(), {.streams = table_.data<ExportedStream>(),
                                     .stream_count = std::ssize(streams_),
                                     .first_slot = first,
                                     .slot_count = count,
                                     .slot_bytes = slot_bytes(),
                                     .exported = exported_.data(),
                                     .importing = importing});
}

// The two ranges may overlap, so the batches go in the order that reads a slot before writing it.
void CacheStore::copy(int64_t from, int64_t to, int64_t count) {
  if (streams_.empty()) return;  // on a rank that has no heads
  for (int64_t done = 0; done < count; done += batch_slots_) {
    const int64_t slots = std::min(batch_slots_, count - done);
    const int64_t offset = to < from ? done : count - done - slots;
    transfer(from + offset, slots, false);
    transfer(to + offset, slots, true);
  }
}

void CacheStore::export_slots(int64_t first, std::span<std::byte> out) {
  for (int64_t done = 0; done < std::ssize(out); done += exported_.size(), first += batch_slots_) {
    const int64_t bytes = std::min(exported_.size(), std::ssize(out) - done);
    transfer(first, bytes / slot_bytes(), false);
    context_.stream().copy(&out[done], exported_.data(), bytes);
  }
  context_.stream().synchronize();
}

void CacheStore::import_slots(int64_t first, std::span<const std::byte> in) {
  for (int64_t done = 0; done < std::ssize(in); done += exported_.size(), first += batch_slots_) {
    const int64_t bytes = std::min(exported_.size(), std::ssize(in) - done);
    context_.stream().copy(exported_.data(), &in[done], bytes);
    transfer(first, bytes / slot_bytes(), true);
  }
  context_.stream().synchronize();
}

}  // namespace tacit::cuda
