#pragma once

#include <vector>

#include "backend/cpu/inputs.h"
#include "backend/cpu/query_strips.h"
#include "backend/cpu/segment_rows.h"

namespace tacit::cpu {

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

    int64_t queries() const { return rows.size() * heads.size(); }
    int64_t segments() const { return divide_up(keys, kSegmentKeys); }
  };

  struct Scratch {
    Buffer query_rows;
    Buffer query_strips;
    SegmentRows keys;
    SegmentRows values;
    Buffer parts;
  };

  void plan_groups(int64_t most_queries);
  void run_by_group();
  void run_by_segment();

  void pack_queries(const Group& group, Scratch& scratch) const;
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
