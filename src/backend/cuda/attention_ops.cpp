#include "backend/cuda/attention_ops.h"

#include <bit>
#include <utility>

#include "backend/cuda/cache_store.h"
#include "backend/cuda/fused_products.h"
#include "base/error.h"

namespace tacit::cuda {
namespace {

constexpr int64_t kMostGridRows = 65535;

// How many of a run's first rows see all their positions. Only adjacent rows are known to.
int64_t unselective_rows(RowRun run, const Selection& selection) {
  if (selection.slots == nullptr || run.longest <= selection.stride()) return run.count;
  return run.adjacent ? std::max<int64_t>(selection.stride() - (run.longest - run.count), 0) : 0;
}

// In powers of two, so that all the sizes that the scratch has had sum to under twice its limit.
float* reserve_floats(Scratch& scratch, int64_t count) {
  return scratch.reserve<float>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count))));
}

Selection from_row(Selection selection, int64_t row) {
  if (selection.slots != nullptr) selection.slots = selection.slots_of(row);
  return selection;
}

Staged from_row(const Staged& staged, int64_t row) {
  return staged.data == nullptr ? staged : staged.from_row(row);
}

}  // namespace

void require_at_most(int64_t size, int64_t most, const char* what) {
  if (size <= most) return;
  fail("the GPU back end takes {} of up to {} values, and this model's have {}; use --device cpu",
       what, most, size);
}

void AttentionOps::pool_keys(const op::PoolKeys& op) {
  require_at_most(op.keys->width, kMostIndexerDim, "indexer keys");
  cuda::pool_keys(context_.stream(),
                  {context_.step.rows(), static_cast<int32_t>(op.pool()), on_gpu(*op.keys),
                   on_gpu(*op.gates), op.bias.data, op.in_out});
}

void AttentionOps::select(const op::Select& op, const op::Mla* next) {
  const CacheRows keys = keys_to_score(context_, *op.keys).across(op.span);
  CacheRows step_keys;
  if (op.step_keys.data != nullptr) {
    const Staged staged = stage_for(keys, op.step_keys, step_keys_);
    step_keys = keys;
    step_keys.data = static_cast<std::byte*>(staged.data);
    step_keys.stride = static_cast<int32_t>(staged.stride * keys.value_bytes);
  }
  select_step(op.queries,
              {.heads = static_cast<int32_t>(op.head_weights.width),
               .head_weights = op.head_weights.data,
               .head_weights_stride = op.head_weights.stride,
               .keys = keys,
               .span = static_cast<int32_t>(op.span),
               .step_keys = step_keys,
               .out = op.out},
              next);
}

void AttentionOps::select(const op::SelectByBestKey& op) {
  select_step(
      op.queries,
      {.heads = static_cast<int32_t>(op.out.heads), .keys = on_gpu(*op.keys), .out = op.out});
}

void AttentionOps::select_step(Rows queries, Indexing job, const op::Mla* next) {
  const bool in_floats =
      context_.float32 || !suits_tensor_cores(job.keys) || job.lists() > kBestKeyColumns;
  job.queries =
      in_floats ? as_staged(queries, job.heads) : stage_for(job.keys, queries, index_queries_);
  if (next != nullptr) absorbed_ = absorb(next->queries, next->attention);
  for (const RowRun& whole : context_.step.runs()) {
    const int64_t row_scores = job.lists() * divide_up(whole.longest, job.out.pool);
    const int64_t batch = std::clamp<int64_t>(kScoreBytes / 4 / row_scores, 1, kMostGridRows);
    for (int64_t done = unselective_rows(whole, job.out); done < whole.count; done += batch) {
      const RowRun run = whole.slice(done, std::min(batch, whole.count - done));
      Indexing part = job;
      part.step = context_.step.rows() + run.first;
      part.rows = static_cast<int32_t>(run.count);
      part.rows_per_block = run.adjacent ? most_rows_per_block(job) : 1;
      part.longest = static_cast<int32_t>(run.longest / job.out.pool);
      part.queries = job.queries.from_row(run.first);
      part.head_weights += run.first * job.head_weights_stride;
      if (job.step_keys.data != nullptr) part.step_keys.data = job.step_keys.row(0, run.first);
      part.scores = reserve_floats(scores_, run.count * row_scores);
      part.out = from_row(job.out, run.first);
      choose_slots(context_.stream(), part);
    }
  }
}

Staged AttentionOps::stage_for(const CacheRows& keys, Rows rows, Scratch& scratch) {
  const int64_t heads = rows.width / keys.dim;
  const Staged staged = context_.reserve(scratch, rows.count, heads, keys.padded_dim());
  row_ops_.stage_part(rows, heads, {0, keys.dim}, keys.padded_dim(), staged);
  return staged;
}

void AttentionOps::grouped(Rows queries, const GroupedAttention& attention, Rows out) {
  const CacheRows& keys = on_gpu(*attention.keys);
  require_at_most(keys.dim, kMostGroupedDim, "attention heads");
  const int64_t heads = queries.width / keys.dim;
  const Staged padded = stage_for(keys, queries, queries_);
  Staged staged = row_ops_.will_stage(out);
  staged.head_stride = keys.dim;
  attend_step({.heads = static_cast<int32_t>(heads),
               .queries = padded,
               .keys = keys,
               .values = on_gpu(*attention.values),
               .value_dim = keys.dim,
               .scale = attention.scale,
               .selection = attention.selection,
               .out = as_staged(out, heads),
               .staged = staged});
}

void AttentionOps::windowed(const op::WindowAttention& op, const StatePool& pool) {
  require_at_most(op.keys.width, kMostLatentRank, "heads of window attention");
  const auto dim = static_cast<int32_t>(op.keys.width);
  const bool has_entries = op.entries.stream != nullptr;
  CacheRows keys = has_entries ? entry_rows(op.entries) : CacheRows{.heads = 1, .dim = dim};
  const Staged recent = stage_for(keys, op.keys, step_keys_);
  // A copy of no bytes names an address too.
  if (!has_entries) keys.data = static_cast<std::byte*>(recent.data);
  attend_step({.heads = static_cast<int32_t>(op.sinks.size),
               .queries = stage_for(keys, op.queries, queries_),
               .keys = keys,
               .value_dim = dim,
               .scale = op.scale,
               .selection = op.selection,
               .out = as_staged(op.out, op.sinks.size),
               .recent = {op.keys, recent, op.window, pool, op.sinks.data,
                          has_entries ? op.entries : Entries{}, op.last_entries}});
}

Staged AttentionOps::absorb(Rows queries, const LatentAttention& attention) {
  const CacheRows& latents = on_gpu(*attention.latents);
  const int64_t heads = attention.key_up->count;
  const int64_t rank = attention.key_up->outputs;
  const int64_t nope_dim = attention.key_up->inputs;
  require_at_most(latents.dim, kMostLatentDim, "cached latents");
  require_at_most(rank, kMostLatentRank, "compressed keys");

  const Staged absorbed = context_.reserve(queries_, queries.count, heads, latents.padded_dim());
  row_ops_.stage_part(queries, heads, {nope_dim, queries.width / heads},
                      latents.padded_dim() - rank, absorbed.from_value(rank));
  Product product =
      product_by_head(as_staged(queries, heads), queries.count, *attention.key_up, {}, absorbed);
  if (std::optional<StagingProduct> fused = fuse_staging(context_, product)) {
    fused->beside =
        context_.row_queue.take_beside(queries, heads, nope_dim, fused->narrow.threads());
    stage_and_multiply(context_.stream(), *fused);
  } else {
    product.in = row_ops_.stage(queries, heads, nope_dim);
    products_.multiply(product);
  }
  return absorbed;
}

// The key's projection is absorbed into the query, and the value's is applied to the result.
void AttentionOps::latent(Rows queries, const LatentAttention& attention, Rows out) {
  const int64_t heads = attention.key_up->count;
  const int64_t rank = attention.key_up->outputs;
  const Staged absorbed =
      absorbed_ ? *std::exchange(absorbed_, std::nullopt) : absorb(queries, attention);
  const Staged attended =
      context_.reserve(attended_, queries.count, heads, context_.padded_input(rank));
  Staged staged = row_ops_.will_stage(out);
  staged.head_stride = static_cast<int32_t>(attention.value_up->outputs);
  const Product values =
      product_by_head(attended, queries.count, *attention.value_up, as_staged(out, heads), staged);

  std::optional<MergingProduct> fused;
  attend_step({.heads = static_cast<int32_t>(heads),
               .queries = absorbed,
               .keys = rows_to_attend_to(context_, *attention.latents, attention.selection),
               .value_dim = static_cast<int32_t>(rank),
               .scale = attention.scale,
               .selection = attention.selection,
               .staged = attended},
              [&](const Attention& split) {
                fused = fuse_merge(context_, split, values);
                if (!fused) merge_splits(context_.stream(), split);
              });
  if (fused) return merge_and_multiply(context_.stream(), *fused);
  products_.multiply(values);
}

void AttentionOps::attend_step(const Attention& job) {
  attend_step(job, [&](const Attention& split) { merge_splits(context_.stream(), split); });
}

void AttentionOps::attend_step(const Attention& job, Merge merge) {
  for (const RowRun& run : context_.step.runs()) {
    const int64_t dense = unselective_rows(run, job.selection);
    if (dense > 0) attend_run(job, run.slice(0, dense), merge);
    if (dense < run.count) {
      attend_run(job, {run.first + dense, run.count - dense, run.longest}, merge);
    }
  }
}

void AttentionOps::attend_run(Attention job, RowRun run, Merge merge) {
  job.rows = static_cast<int32_t>(run.count);
  const auto last = static_cast<int32_t>(run.longest - 1);
  const int64_t most_seen = job.selection.limits(last) ? job.selection.stride() : run.longest;
  plan_splits(job, job.keys_for(last, static_cast<int>(most_seen)),
              run.adjacent && !job.has_window());
  const int64_t partials = job.most_splits > 1 ? int64_t{job.heads} * job.most_splits : 0;
  const int64_t row_bytes = std::max<int64_t>(partials * job.padded_value_dim() * 4, 1);
  const int64_t batch =
      std::min({std::max<int64_t>(kPartialBytes / row_bytes, 1), run.count, kMostGridRows});
  job.split_counts = split_counts_.reserve<int32_t>(batch);
  job.partial_totals = partial_totals_.reserve<float2>(batch * partials);
  job.partial_sums = reserve_floats(partial_sums_, batch * partials * job.padded_value_dim());

  for (int64_t done = 0; done < run.count; done += batch) {
    const int64_t first = run.first + done;
    Attention part = job;
    part.step = context_.step.rows() + first;
    part.rows = static_cast<int32_t>(std::min(batch, run.count - done));
    part.queries = job.queries.from_row(first);
    part.out = from_row(job.out, first);
    part.staged = from_row(job.staged, first);
    part.selection = from_row(job.selection, first);
    if (job.has_window()) {
      part.recent.rows = job.recent.rows.slice(first, part.rows);
      if (job.recent.last_entries.data != nullptr)
        part.recent.last_entries = job.recent.last_entries.slice(first, part.rows);
      part.recent.staged = job.recent.staged.from_row(first);
    }
    attend(context_.stream(), part);
    if (part.most_splits > 1) merge(part);
  }
}

// No row has more than `keys` keys.
void AttentionOps::plan_splits(Attention& job, int64_t keys, bool adjacent) const {
  const bool shares_keys = adjacent && !context_.deterministic;
  const auto queries = static_cast<unsigned>(job.group_heads() * (shares_keys ? job.rows : 1));
  job.columns = std::clamp(static_cast<int>(std::bit_ceil(queries)), 8, job.most_columns());
  // With little work, fewer heads to a block fill the card with fewer splits to merge.
  constexpr int64_t kKeysWorthABlock = 256;
  if (job.columns == 32 && int64_t{job.rows} * job.head_blocks() * keys <
                               kKeysWorthABlock * context_.card().multiprocessors) {
    job.columns = 16;
  }
  if (shares_keys) job.rows_per_block = std::max(job.columns / job.group_heads(), 1);

  int64_t splits = 32;
  job.least_split_keys =
      context_.deterministic ? 256 : kAttentionTileKeys * (job.rows == 1 ? 1 : 2);
  if (!context_.deterministic) {
    const int64_t resident = resident_attention_blocks(context_.card(), job);
    const int64_t unsplit = int64_t{job.head_blocks()} * job.row_blocks();
    splits = std::max<int64_t>(resident / unsplit, 1);
    if (!adjacent && unsplit < 4 * resident) {
      // The rows' lengths may differ widely. Whole waves of blocks, about three for each row, let
      // the kernel even that out.
      const int64_t waves = divide_up(3 * unsplit, resident);
      job.shared_splits =
          static_cast<int32_t>(std::max<int64_t>(waves * resident / job.head_blocks(), 1));
      splits = std::min(job.shared_splits, 4 * job.shared_splits / job.rows + 1);
    }
  }
  job.most_splits = static_cast<int32_t>(
      std::min({splits, divide_up(keys, job.least_split_keys), int64_t{kMostSplits}}));
}

}  // namespace tacit::cuda
