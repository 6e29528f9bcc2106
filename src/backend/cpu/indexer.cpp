#include "backend/cpu/indexer.h"

#include <algorithm>
#include <array>

namespace tacit::cpu {
namespace {

// A batch ends at this many scores, once it has a row for every thread to choose from.
constexpr int64_t kBatchScores = 1 << 20;

}  // namespace

void Indexer::select(const Step& step, Rows queries, Rows head_weights, const HostCacheStream& keys,
                     Selection out) {
  const Job job{step, queries, head_weights, keys, out};
  for (int64_t row = 0; row < queries.count;) {
    batch_.clear();
    int64_t count = 0;
    for (;
         row < queries.count && (count < kBatchScores || std::ssize(batch_) < context_.team.size());
         ++row) {
      if (!out.limits(step.positions[row])) continue;
      batch_.push_back({row, step.sequence_of(row), step.positions[row] + 1,
                        step.positions_in_place(row), count});
      count += batch_.back().positions;
    }
    if (batch_.empty()) return;
    auto* scores = scores_.reserve<float>(count);
    score_batch(job, scores);
    choose_batch(job, scores);
  }
}

void Indexer::score_batch(const Job& job, float* scores) {
  const int64_t rows = std::ssize(batch_);
  const int64_t heads = job.head_weights.width;
  const int64_t padded_heads = round_up(heads, kStripRows);
  const int64_t dim = job.keys.width;
  const QueryPacker packer(context_, dim);
  const int64_t strips_bytes = packer.packed_bytes(heads);
  auto* strips = query_strips_.reserve<std::byte>(rows * strips_bytes);
  auto* weights = head_weights_.reserve<float>(rows * padded_heads);
  context_.team.for_ranges(rows, [&](Range range, int thread) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const float* row = job.queries.row(batch_[i].row);
      const auto query = [&](int64_t head) {
        return Query{{row + head * dim, row + (head + 1) * dim}};
      };
      packer.pack(heads, query, scratch_[thread].query_rows, strips + i * strips_bytes);
      std::fill_n(weights + i * padded_heads, padded_heads, 0.0F);
      std::copy_n(job.head_weights.row(batch_[i].row), heads, weights + i * padded_heads);
    }
  });

  // Rows run fastest, so that a segment of keys serves them all while it is in the cache.
  const int64_t longest = std::ranges::max(batch_, {}, &BatchRow::positions).positions;
  context_.team.for_ranges(divide_up(longest, kSegmentKeys) * rows, [&](Range units, int thread) {
    std::array<int32_t, kSegmentKeys> slot_memory;
    const std::byte* const* keys = nullptr;
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const int64_t i = unit % rows;
      const int64_t first = unit / rows * kSegmentKeys;
      const int64_t count = std::min(kSegmentKeys, batch_[i].positions - first);
      if (count <= 0) continue;
      // The row before, if it saw this whole segment of the same sequence, has found the keys.
      if (unit == units.begin || i == 0 || batch_[i - 1].sequence != batch_[i].sequence ||
          std::min(batch_[i - 1].in_place, batch_[i].in_place) < first + count) {
        const std::span slots(slot_memory.data(), count);
        job.step.list_seen_slots(batch_[i].row, first, slots);
        keys = scratch_[thread].keys.find(context_, job.keys, slots);
      }
      context_.kernels.score_index({.query_strips = strips + i * strips_bytes,
                                    .head_weights = weights + i * padded_heads,
                                    .heads = heads,
                                    .cache_form = context_.cache_form(),
                                    .keys = keys,
                                    .count = count,
                                    .key_dim = dim},
                                   scores + batch_[i].first_score + first);
    }
  });
}

void Indexer::choose_batch(const Job& job, const float* scores) {
  context_.team.for_ranges(std::ssize(batch_), [&](Range range, int thread) {
    for (const BatchRow& row : std::span(batch_).subspan(range.begin, range.size())) {
      const std::span chosen(job.out.slots + row.row * job.out.top_k, job.out.top_k);
      scratch_[thread].top_k.choose(std::span(scores + row.first_score, row.positions), chosen);
      for (int32_t& position : chosen) {
        if (position >= row.in_place) position = job.step.place_seen(row.row, position);
        position = job.step.slot_of(row.sequence, position);
      }
    }
  });
}

}  // namespace tacit::cpu
