#include "models/split_rows.h"

#include <algorithm>
#include <vector>

namespace tacit {
namespace {

struct Batch : BatchRows {
  Rows residual;  // of the rank's own rows
};

std::vector<Batch> cut_step(const SplitPass& pass) {
  const int64_t count = count_micro_batches(pass.all.count, pass.parallelism);
  std::vector<Batch> batches;
  for (int64_t index = 0, first_own = 0; index < count; ++index) {
    const MicroBatch batch{index, count};
    const Range rows = batch.rows_of(pass.all.count);
    const int64_t own =
        RowSplit{rows.size(), pass.parallelism.ranks()}.count_of(pass.parallelism.rank());
    batches.push_back({{batch, rows, own}, pass.own_residual.slice(first_own, own)});
    first_own += own;
  }
  return batches;
}

// For the mixer of `layer`: sums the embedding, or the feed-forward before it.
void start_scatter(Ops& ops, const SplitPass& pass, int64_t layer, const Batch& batch) {
  ops.enqueue(op::ReduceScatter{batch.batch, batch.all_of(pass.all), batch.residual,
                                /*accumulate=*/layer > 0});
}

// For what follows that mixer.
void start_gather(Ops& ops, const SplitPass& pass, int64_t layer, const Batch& batch) {
  if (layer + 1 < pass.decoder.size()) {
    pass.decoder.start_feed_forward(ops, layer, batch, batch.residual);
  } else if (pass.gathers_result) {
    ops.enqueue(op::UseRows{batch.batch, /*own=*/true});
    ops.enqueue(
        op::AllGatherRows{batch.batch, batch.residual, batch.all_of(pass.all), /*exact=*/true});
  }
}

// Gives `all` this rank's part of what start_scatter() sums.
void make_parts(Ops& ops, const SplitPass& pass, int64_t layer, const Batch& batch) {
  const Rows parts = batch.all_of(pass.all);
  if (layer > 0) return pass.decoder.finish_feed_forward(ops, layer - 1, batch, parts);
  ops.enqueue(op::UseRows{batch.batch});
  pass.tables.embed_part(ops, parts);
}

}  // namespace

bool can_split_rows(const ModelConfig& config) {
  const auto is_latent = [](const LayerConfig& layer) {
    return layer.mixer == MixerKind::kLatentAttention;
  };
  if (!config.latent_attention || config.hyper_connections || config.ngrams) return false;
  const std::optional<IndexerConfig>& indexer = config.latent_attention->indexer;
  return std::ranges::all_of(config.layers, is_latent) && (!indexer || indexer->pool == 1);
}

// No block of rows may be empty.
int64_t count_micro_batches(int64_t rows, const Parallelism& parallelism) {
  const int64_t blocks = MicroBatch::kMost * RowSplit::kBlocksEach * parallelism.ranks();
  const int64_t least = std::max(parallelism.least_overlapped_rows.value_or(INT64_MAX), blocks);
  return rows >= least ? MicroBatch::kMost : 1;
}

int64_t SplitPass::most_own_rows(int64_t rows, int64_t ranks) {
  return MicroBatch::kMost * RowSplit{divide_up(rows, MicroBatch::kMost), ranks}.most();
}

// With micro-batches A and B, each long stage hides one of the other's long exchanges:
//
//   kernels:  feed-forward A   feed-forward B     mixer A            mixer B
//   wire:     gather B         reduce-scatter A   reduce-scatter B   gather A
//
// A mixer waits for its own KV entries too, which must not queue behind a long exchange. So that
// one starts only after them.
void SplitPass::run(Ops& ops) const {
  const std::vector<Batch> batches = cut_step(*this);
  const Batch& first = batches.front();
  const Batch& last = batches.back();
  const bool overlaps = batches.size() > 1;
  for (int64_t layer = 0; layer < decoder.size(); ++layer) {
    make_parts(ops, *this, layer, first);
    start_scatter(ops, *this, layer, first);
    if (overlaps) make_parts(ops, *this, layer, last);

    decoder.start_mixing(ops, layer, first, first.residual);
    if (overlaps) {
      start_scatter(ops, *this, layer, last);
      decoder.finish_mixing(ops, layer, first, first.residual);
      decoder.start_mixing(ops, layer, last, last.residual);
      start_gather(ops, *this, layer, first);
    }
    decoder.finish_mixing(ops, layer, last, last.residual);
    start_gather(ops, *this, layer, last);
  }
  ops.enqueue(op::UseRows{});
  for (const Batch& batch : batches) ops.enqueue(op::JoinExchanges{batch.batch});
}

}  // namespace tacit
