#pragma once

#include <vector>

#include "backend/cpu/inputs.h"
#include "backend/cpu/query_strips.h"
#include "backend/cpu/segment_rows.h"
#include "backend/cpu/top_k.h"

namespace tacit::cpu {

// Turns the chosen runs at the start of `slots` into the row's selection.
void expand_runs(const Step& step, int64_t row, const Selection& selection, int32_t* slots);

// op::Select. Rows are scored in batches, so the scratch is bounded however long the context is.
class Indexer {
 public:
  explicit Indexer(const Context& context) : context_(context), scratch_(context.team) {}

  void select(const Step& step, const op::Select& op);

 private:
  struct Job : op::Select {
    const Step& step;
  };

  struct BatchRow {
    int64_t row = 0;
    int64_t sequence = 0;
    int64_t candidates = 0;   // the whole runs of positions that it may choose from
    int64_t in_place = 0;     // of those, how many lead and lie where the page table says
    int64_t first_score = 0;  // in the batch's scores
  };

  struct Scratch {
    Buffer query_rows;
    SegmentRows keys;
    TopK top_k;
  };

  void stage_tree_keys(const Job& job);
  static void list_key_slots(const Job& job, const BatchRow& row, int64_t first,
                             std::span<int32_t> out);
  const std::byte* const* find_keys(const Job& job, const BatchRow& row, Range runs, int thread);
  void score_batch(const Job& job, float* scores);
  void choose_batch(const Job& job, const float* scores);
  void make_shortlists(const float* scores, int64_t pieces, int64_t top_k);

  Context context_;
  std::vector<BatchRow> batch_;
  InputBuffer tree_keys_;  // the step's, in the cache's form
  Buffer scores_;
  Buffer query_strips_;
  Buffer head_weights_;
  std::vector<int32_t> shortlist_positions_;  // [row of the batch][piece][top-k]
  std::vector<float> shortlist_scores_;       // likewise
  PerThread<Scratch> scratch_;
};

}  // namespace tacit::cpu
