#include "backend/cpu/indexer.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tacit::cpu {
namespace {

// A batch ends at this many scores, once it has a row for every thread to choose from.
constexpr int64_t kBatchScores = 1 << 20;

}  // namespace

// Last first, so that no run is overwritten before it is read.
void expand_runs(const Step& step, int64_t row, const Selection& selection, int32_t* slots) {
  const int64_t pool = selection.pool;
  const int64_t sequence = step.sequence_of(row);
  const int64_t in_place = step.positions_in_place(row);
  const auto expand = [&](int64_t index, int64_t run, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const auto position = static_cast<int32_t>(run * pool + i);
      slots[index * pool + i] = position < in_place ? step.slot_of(sequence, position)
                                                    : step.slot_seen(row, sequence, position);
    }
  };
  const int64_t chosen = selection.top_k / pool;
  expand(chosen, selection.runs(step.positions[row]), selection.tail(step.positions[row]));
  for (int64_t index = chosen - 1; index >= 0; --index) expand(index, slots[index], pool);
}

void Indexer::select(const Step& step, const op::Select& op) {
  const Rows& queries = op.queries;
  const Selection& out = op.out;
  const Job job{op, step};
  if (op.step_keys.data != nullptr && !step.ancestors.empty()) stage_tree_keys(job);
  for (int64_t row = 0; row < queries.count;) {
    batch_.clear();
    int64_t count = 0;
    for (;
         row < queries.count && (count < kBatchScores || std::ssize(batch_) < context_.team.size());
         ++row) {
      if (!out.limits(step.positions[row])) continue;
      batch_.push_back({row, step.sequence_of(row), out.runs(step.positions[row]),
                        step.positions_in_place(row) / out.pool, count});
      count += batch_.back().candidates;
    }
    if (batch_.empty()) return;
    auto* scores = scores_.reserve<float>(count);
    score_batch(job, scores);
    choose_batch(job, scores);
  }
}

void Indexer::stage_tree_keys(const Job& job) {
  const Rows& keys = job.step_keys;
  tree_keys_.reserve(keys.count, keys.width, context_.cache_form());
  for (int64_t row = 0; row < keys.count; ++row) {
    if (job.step.ancestors[row] == 0) continue;
    context_.kernels.prepare_input(keys.row(row), keys.width, context_.cache_form(),
                                   tree_keys_.row(row));
  }
}

// Those of out.size() candidates from `first`. A run's key lies at its end.
void Indexer::list_key_slots(const Job& job, const BatchRow& row, int64_t first,
                             std::span<int32_t> out) {
  const int64_t pool = job.out.pool;
  if (pool == 1) return job.step.list_seen_slots(row.row, first, out);
  for (int64_t run = first; int32_t& slot : out) {
    auto position = static_cast<int32_t>((run + 1) * pool - job.span);
    if (run++ >= row.in_place) position = job.step.place_seen(row.row, position);
    slot = job.step.slot_of(row.sequence, position);
  }
}

const std::byte* const* Indexer::find_keys(const Job& job, const BatchRow& row, Range runs,
                                           int thread) {
  std::array<int32_t, kSegmentKeys> slot_memory;
  const std::span slots(slot_memory.data(), runs.size());
  list_key_slots(job, row, runs.begin, slots);
  const std::byte** keys = scratch_[thread].keys.find(context_, on_host(*job.keys), slots);
  for (int64_t run = std::max(runs.begin, row.in_place); run < runs.end; ++run) {
    if (const auto source = job.row_with_key(job.step, row.row, run))
      keys[run - runs.begin] = tree_keys_.row(*source);
  }
  return keys;
}

void Indexer::score_batch(const Job& job, float* scores) {
  const int64_t rows = std::ssize(batch_);
  const int64_t heads = job.head_weights.width;
  const int64_t padded_heads = round_up(heads, kStripRows);
  const int64_t dim = job.span * job.keys->width;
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
  const int64_t longest = std::ranges::max(batch_, {}, &BatchRow::candidates).candidates;
  context_.team.for_ranges(divide_up(longest, kSegmentKeys) * rows, [&](Range units, int thread) {
    const std::byte* const* keys = nullptr;
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const int64_t i = unit % rows;
      const int64_t first = unit / rows * kSegmentKeys;
      const int64_t count = std::min(kSegmentKeys, batch_[i].candidates - first);
      if (count <= 0) continue;
      // The row before, if it saw this whole segment of the same sequence, has found the keys.
      if (unit == units.begin || i == 0 || batch_[i - 1].sequence != batch_[i].sequence ||
          std::min(batch_[i - 1].in_place, batch_[i].in_place) < first + count) {
        keys = find_keys(job, batch_[i], {first, first + count}, thread);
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

// With threads to spare, a long row is cut into pieces. Each gives its own top-k to a shortlist, in
// the order of position, so choosing from that breaks ties as choosing from the whole row would.
void Indexer::choose_batch(const Job& job, const float* scores) {
  const int64_t rows = std::ssize(batch_);
  const int64_t top_k = job.out.top_k / job.out.pool;
  const int64_t shortest = std::ranges::min(batch_, {}, &BatchRow::candidates).candidates;
  // Beyond this many, the shortlist would cost more than shorter pieces save.
  const auto useful_pieces = static_cast<int64_t>(std::sqrt(shortest / (2 * top_k)));
  const int64_t pieces = std::min(context_.team.size() / rows, useful_pieces);
  const bool shortlisted = pieces > 1;
  if (shortlisted) make_shortlists(scores, pieces, top_k);

  context_.team.for_ranges(rows, [&](Range range, int thread) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const BatchRow& row = batch_[i];
      const std::span chosen(job.out.slots_of(row.row), top_k);
      TopK& chooser = scratch_[thread].top_k;
      if (shortlisted) {
        const int64_t first = i * pieces * top_k;
        chooser.choose(std::span(shortlist_scores_).subspan(first, pieces * top_k), chosen);
        for (int32_t& index : chosen) index = shortlist_positions_[first + index];
      } else {
        chooser.choose(std::span(scores + row.first_score, row.candidates), chosen);
      }
      expand_runs(job.step, row.row, job.out, chosen.data());
    }
  });
}

void Indexer::make_shortlists(const float* scores, int64_t pieces, int64_t top_k) {
  const int64_t all_pieces = std::ssize(batch_) * pieces;
  shortlist_positions_.resize(all_pieces * top_k);
  shortlist_scores_.resize(all_pieces * top_k);
  context_.team.for_ranges(all_pieces, [&](Range units, int thread) {
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const BatchRow& row = batch_[unit / pieces];
      const Range piece = even_part(row.candidates, unit % pieces, pieces);
      const std::span piece_scores(scores + row.first_score + piece.begin, piece.size());
      const std::span best = std::span(shortlist_positions_).subspan(unit * top_k, top_k);
      scratch_[thread].top_k.choose(piece_scores, best);
      for (int64_t i = 0; i < top_k; ++i) {
        shortlist_scores_[unit * top_k + i] = piece_scores[best[i]];
        best[i] += static_cast<int32_t>(piece.begin);
      }
    }
  });
}

}  // namespace tacit::cpu
