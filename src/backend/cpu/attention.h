#pragma once

#include <array>
#include <utility>
#include <vector>

#include "backend/cpu/inputs.h"
#include "backend/cpu/query_strips.h"
#include "backend/cpu/segment_rows.h"

namespace tacit::cpu {

// Keys that are their own values, and that each row lists for itself.
class KeyLists {
 public:
  virtual ~KeyLists() = default;

  virtual int64_t count(int64_t row) const = 0;

  // Where out.size() of the row's keys lie, from number `first`, in the cache's form.
  virtual void list(int64_t row, int64_t first, std::span<const std::byte*> out) const = 0;
};

// Attention for some adjacent rows of a step. Query heads are shared evenly among the key heads;
// latent attention is the case of one key head whose value is the start of its key.
struct AttentionJob {
  int64_t first_row = 0;  // in the step
  HeadRows queries;
  HeadRows query_rests;  // follow the queries; may have no width
  const HostCacheStream* keys = nullptr;
  const HostCacheStream* values = nullptr;
  float scale = 0;
  Selection selection;
  HeadRows out;
  const KeyLists* lists = nullptr;  // in place of the keys, the values and the selection
  const float* sinks = nullptr;     // optional, [heads]: one more score, whose value is zero

  int64_t key_dim() const { return queries.width() + query_rests.width(); }
};

// Cuts attention into groups of queries that share their keys, and shares those among the team.
// Where there are too few groups for the threads, their segments of keys are shared out too.
class Attention {
 public:
  explicit Attention(const Context& context) : context_(context), scratch_(context.team) {}

  void run(const Step& step, const AttentionJob& job);

 private:
  // Every one of `heads` in every one of `rows`, which belong to one sequence.
  struct Group {
    Range rows;  // counted from the job's first
    Range heads;
    int64_t key_head = 0;
    int64_t keys = 0;        // that the last row sees
    int64_t first_part = 0;  // the segments of the groups before it
    int64_t segments_done = 0;

    int64_t queries() const { return rows.size() * heads.size(); }
    int64_t segments() const { return divide_up(keys, kSegmentKeys); }
  };

  struct Scratch {
    Buffer query_rows;
    Buffer query_strips;
    SegmentRows keys;
    SegmentRows values;
    std::array<const std::byte*, kSegmentKeys> listed;
    Buffer parts;
  };

  void plan_groups(int64_t most_queries);
  void run_by_group();
  void run_by_segment();

  void pack_queries(const Group& group, Scratch& scratch) const;
  using RowList = const std::byte* const*;
  std::pair<RowList, RowList> find_keys(const Group& group, Range keys, Scratch& scratch) const;
  void attend(const Group& group, int64_t segment, Scratch& scratch,
              const AttentionPart& out) const;
  void write_out(const Group& group, const AttentionPart& whole) const;
  int64_t part_values() const;
  AttentionPart part_at(float* parts, int64_t index) const;

  Context context_;
  const Step* step_ = nullptr;
  AttentionJob job_;
  std::vector<Group> groups_;
  int64_t most_queries_ = 0;  // in any group
  Buffer shared_parts_;
  PerThread<Scratch> scratch_;
};

}  // namespace tacit::cpu
