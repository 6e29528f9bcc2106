#include "backend/cpu/attention.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

namespace tacit::cpu {
namespace {

// With fewer groups for each thread than this, the last to finish would hold up the rest.
constexpr int64_t kGroupsPerThread = 4;

// Smaller groups waste lanes, so they are made only for threads that would be idle. With this many,
// one row of GLM-5 past top-k has 64 pieces.
constexpr int64_t kFewestQueries = 8;

}  // namespace

void Attention::run(const Step& step, const AttentionJob& job) {
  step_ = &step;
  job_ = job;
  const int64_t threads = context_.team.size();
  plan_groups(kGroupQueries);
  if (threads == 1 || std::ssize(groups_) >= kGroupsPerThread * threads) return run_by_group();

  const auto all_segments = [&] { return groups_.back().first_part + groups_.back().segments(); };
  for (int64_t most = kGroupQueries / 2; most >= kFewestQueries && all_segments() < threads;
       most /= 2) {
    plan_groups(most);
  }
  if (all_segments() == std::ssize(groups_)) return run_by_group();
  run_by_segment();
}

void Attention::plan_groups(int64_t most_queries) {
  const int64_t key_heads = job_.lists != nullptr ? 1 : job_.keys->heads;
  const int64_t sharing = job_.queries.heads / key_heads;
  const int64_t group_heads = std::min(sharing, most_queries);
  const int64_t rows = job_.queries.first_head.count;
  const int32_t* positions = &step_->positions[job_.first_row];

  groups_.clear();
  most_queries_ = 0;
  int64_t parts = 0;
  for (int64_t first = 0, end = 0; first < rows; first = end) {
    // Rows can share keys while each sees the start of what the last one sees.
    const int64_t sequence = step_->sequence_of(job_.first_row + first);
    const int64_t most = std::min({rows, step_->row_offsets[sequence + 1] - job_.first_row,
                                   first + most_queries / group_heads});
    end = first + 1;
    while (end < most && job_.lists == nullptr && !job_.selection.limits(positions[end]) &&
           step_->extends_previous(job_.first_row + end)) {
      ++end;
    }
    const int64_t keys = job_.lists != nullptr ? job_.lists->count(job_.first_row + first)
                                               : job_.selection.seen(positions[end - 1]);

    for (int64_t key_head = 0; key_head < key_heads; ++key_head) {
      const int64_t heads_end = (key_head + 1) * sharing;
      for (int64_t head = key_head * sharing; head < heads_end; head += group_heads) {
        const Range heads{head, std::min(head + group_heads, heads_end)};
        const Group& group =
            groups_.emplace_back(Group{{first, end}, heads, key_head, keys, parts});
        parts += group.segments();
        most_queries_ = std::max(most_queries_, group.queries());
      }
    }
  }
}

void Attention::run_by_group() {
  context_.team.for_ranges(std::ssize(groups_), [&](Range units, int thread) {
    Scratch& scratch = scratch_[thread];
    auto* parts = scratch.parts.reserve<float>(2 * part_values());
    const AttentionPart whole = part_at(parts, 0);
    const AttentionPart later = part_at(parts, 1);
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const Group& group = groups_[unit];
      pack_queries(group, scratch);
      attend(group, 0, scratch, whole);
      for (int64_t segment = 1; segment < group.segments(); ++segment) {
        attend(group, segment, scratch, later);
        context_.kernels.merge_attention(later, group.queries(), job_.out.width(), whole);
      }
      write_out(group, whole);
    }
  });
}

// Segments go in waves, so that the scratch does not grow with the context. A group's first segment
// starts its whole, and the others wait in the wave for the thread that ends the group's last one.
void Attention::run_by_segment() {
  const int64_t groups = std::ssize(groups_);
  const int64_t all_parts = groups_.back().first_part + groups_.back().segments();
  const int64_t wave_size = std::min(all_parts, 2 * kGroupsPerThread * context_.team.size());
  auto* wholes = shared_parts_.reserve<float>((groups + wave_size) * part_values());
  float* wave = wholes + groups * part_values();

  for (int64_t first = 0; first < all_parts; first += wave_size) {
    const int64_t end = std::min(all_parts, first + wave_size);
    context_.team.for_ranges(end - first, [&](Range units, int thread) {
      for (int64_t unit = units.begin; unit < units.end; ++unit) {
        const auto after = std::ranges::upper_bound(groups_, first + unit, {}, &Group::first_part);
        Group& group = after[-1];
        const AttentionPart whole = part_at(wholes, after - groups_.begin() - 1);
        const int64_t segment = first + unit - group.first_part;
        if (unit == units.begin || segment == 0) pack_queries(group, scratch_[thread]);
        attend(group, segment, scratch_[thread], segment == 0 ? whole : part_at(wave, unit));

        const int64_t due = std::min(group.segments(), end - group.first_part);
        if (++std::atomic_ref(group.segments_done) < due) continue;
        for (int64_t later = std::max<int64_t>(first - group.first_part, 1); later < due; ++later) {
          context_.kernels.merge_attention(part_at(wave, group.first_part + later - first),
                                           group.queries(), job_.out.width(), whole);
        }
        if (due == group.segments()) write_out(group, whole);
      }
    });
  }
}

void Attention::pack_queries(const Group& group, Scratch& scratch) const {
  const QueryPacker packer(context_, job_.key_dim());
  auto* strips = scratch.query_strips.reserve<std::byte>(packer.packed_bytes(group.queries()));
  const auto query = [&](int64_t index) {
    const int64_t row = group.rows.begin + index / group.heads.size();
    const int64_t head = group.heads.begin + index % group.heads.size();
    return Query{job_.queries.values(row, head), job_.query_rests.values(row, head)};
  };
  packer.pack(group.queries(), query, scratch.query_rows, strips);
}

// Returns the keys and the values.
std::pair<Attention::RowList, Attention::RowList> Attention::find_keys(const Group& group,
                                                                       Range keys,
                                                                       Scratch& scratch) const {
  const int64_t last_row = job_.first_row + group.rows.end - 1;
  if (job_.lists != nullptr) {
    job_.lists->list(last_row, keys.begin, std::span(scratch.listed).first(keys.size()));
    return {scratch.listed.data(), scratch.listed.data()};
  }
  std::array<int32_t, kSegmentKeys> slot_memory;
  const std::span slots(slot_memory.data(), keys.size());
  if (job_.selection.limits(step_->positions[last_row])) {
    std::copy_n(job_.selection.slots_of(last_row, group.key_head) + keys.begin, keys.size(),
                slots.begin());
  } else {
    step_->list_seen_slots(last_row, keys.begin, slots);
  }
  const RowList rows = scratch.keys.find(context_, *job_.keys, slots, group.key_head);
  if (job_.values == job_.keys) return {rows, rows};
  return {rows, scratch.values.find(context_, *job_.values, slots, group.key_head)};
}

void Attention::attend(const Group& group, int64_t segment, Scratch& scratch,
                       const AttentionPart& out) const {
  const int64_t first = segment * kSegmentKeys;
  const int64_t count = std::min(kSegmentKeys, group.keys - first);
  const auto [keys, values] = find_keys(group, {first, first + count}, scratch);

  std::array<int32_t, kGroupQueries> visible{};
  for (int64_t row = 0; row < group.rows.size(); ++row) {
    const int64_t later_rows = group.rows.size() - 1 - row;
    std::fill_n(&visible[row * group.heads.size()], group.heads.size(),
                std::min(count, group.keys - later_rows - first));
  }
  context_.kernels.attend({.query_strips = scratch.query_strips.data(),
                           .queries = group.queries(),
                           .visible = visible.data(),
                           .cache_form = context_.cache_form(),
                           .keys = keys,
                           .values = values,
                           .count = count,
                           .key_dim = job_.key_dim(),
                           .value_dim = job_.out.width(),
                           .scale = job_.scale},
                          out);
}

void Attention::write_out(const Group& group, const AttentionPart& whole) const {
  const int64_t width = job_.out.width();
  int64_t query = 0;
  for (int64_t row = group.rows.begin; row < group.rows.end; ++row) {
    for (int64_t head = group.heads.begin; head < group.heads.end; ++head, ++query) {
      float total = whole.total[query];
      if (job_.sinks != nullptr) total += std::exp(job_.sinks[head] - whole.largest[query]);
      context_.kernels.scale_row(whole.weighted + query * round_up(width, kStripRows), width,
                                 1 / total, job_.out.at(row, head));
    }
  }
}

int64_t Attention::part_values() const {
  return 2 * kGroupQueries + most_queries_ * round_up(job_.out.width(), kStripRows);
}

AttentionPart Attention::part_at(float* parts, int64_t index) const {
  float* part = parts + index * part_values();
  return {.largest = part, .total = part + kGroupQueries, .weighted = part + 2 * kGroupQueries};
}

}  // namespace tacit::cpu
