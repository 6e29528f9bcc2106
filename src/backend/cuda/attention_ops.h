#pragma once

#include <optional>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/indexer.h"
#include "backend/cuda/products.h"

namespace tacit::cuda {

// Throws an Error if a model has more values in `what` than the kernels take.
void require_at_most(int64_t size, int64_t most, const char* what);

// The ops that read the cache. Each plans its launches from the outline of the step.
class AttentionOps {
 public:
  // The most scratch for the splits' results, and for the indexer's scores. Rows that need more go
  // in several launches.
  static constexpr int64_t kPartialBytes = 128 << 20;
  static constexpr int64_t kScoreBytes = 128 << 20;

  AttentionOps(Context& context, RowOps& row_ops, Products& products)
      : context_(context), row_ops_(row_ops), products_(products) {}

  void pool_keys(const op::PoolKeys& op);

  // If latent attention comes next, its queries are absorbed first, so that the row instructions of
  // both ops share a launch.
  void select(const op::Select& op, const op::Mla* next);
  void select(const op::SelectByBestKey& op);
  void windowed(const op::WindowAttention& op, const StatePool& pool);
  void grouped(Rows queries, const GroupedAttention& attention, Rows out);
  void latent(Rows queries, const LatentAttention& attention, Rows out);

  void forget() { absorbed_.reset(); }  // after a step that failed

  // The kernel alone, over the whole step. `job` says all but the rows and how they are shared out.
  void attend_step(const Attention& job);

 private:
  // Follows each launch of attention that splits its rows' keys.
  using Merge = FunctionRef<void(const Attention&)>;

  // `job` says what is scored and where the choice goes.
  void select_step(Rows queries, Indexing job, const op::Mla* next = nullptr);

  // The queries as attention over the latents takes them.
  Staged absorb(Rows queries, const LatentAttention& attention);

  // Each head of `rows` in the back end's precision, padded for those keys.
  Staged stage_for(const CacheRows& keys, Rows rows, Scratch& scratch);

  void attend_step(const Attention& job, Merge merge);
  void attend_run(Attention job, RowRun run, Merge merge);
  void plan_splits(Attention& job, int64_t keys, bool adjacent) const;

  Context& context_;
  RowOps& row_ops_;
  Products& products_;
  Scratch queries_;
  Scratch index_queries_;
  Scratch step_keys_;  // of either op
  Scratch attended_;
  Scratch split_counts_;
  Scratch partial_totals_;
  Scratch partial_sums_;
  Scratch scores_;
  std::optional<Staged> absorbed_;  // from a selection to the attention after it
};

}  // namespace tacit::cuda
