#pragma once

#include <algorithm>

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/staged.h"
#include "backend/cuda/kernels/step_row.h"
#include "backend/op_arguments.h"

namespace tacit::cuda {

// The widest cached heads that attention takes: a latent, its part that is also the value, and a
// key of grouped-query attention.
inline constexpr int kMostLatentDim = 576;
inline constexpr int kMostLatentRank = 512;
inline constexpr int kMostGroupedDim = 256;
inline constexpr int kUsualGroupedDim = 128;

inline constexpr int kAttentionTileKeys = 32;
inline constexpr int kMostSplits = 512;

// What op::WindowAttention adds. A row's keys are its recent rows, oldest first, then its entries.
struct RecentKeys {
  Rows rows;
  Staged staged;  // the same, padded like a query
  Window window;
  StatePool pool;
  const float* sinks = nullptr;  // null in any other attention
  Entries entries;               // if there are any
  Rows last_entries;

  constexpr int count(int position) const {
    return std::min(position, static_cast<int>(window.rows)) + 1;
  }
};

// Attention of some rows over their cached keys. A block takes up to `columns` queries that read
// the same keys, which are heads of one row or of several adjacent rows, and one split of those
// keys. A row with several splits leaves partial results, which a second kernel merges.
struct Attention {
  const StepRow* step = nullptr;
  int32_t rows = 0;
  int32_t heads = 0;
  Staged queries;  // each head padded with zeros to keys.padded_dim()
  CacheRows keys;
  CacheRows values;  // none if a key's first value_dim values are also its value
  int32_t value_dim = 0;
  float scale = 0;
  Selection selection;  // optional
  Staged out;           // either may be null
  Staged staged;
  RecentKeys recent;

  int32_t columns = 8;         // 8, 16 or 32
  int32_t rows_per_block = 1;  // above 1 only for adjacent rows of a sequence that see every key
  int32_t most_splits = 1;
  int32_t least_split_keys = 0;

  // If set, the rows share this many splits in proportion to their keys. Otherwise a row's splits
  // depend on its own keys alone.
  int32_t shared_splits = 0;

  int32_t* split_counts = nullptr;  // scratch: [rows]
  float2* partial_totals =
      nullptr;  // [rows][heads][most_splits]: the best score, and the weights' sum
  float* partial_sums = nullptr;  // [rows][heads][most_splits][padded_value_dim()]

  constexpr bool has_window() const { return recent.sinks != nullptr; }

  // How many keys a row has that attends to `seen` positions of the cache.
  constexpr int keys_for(int position, int seen) const {
    if (!has_window()) return seen;
    const auto ratio = static_cast<int>(recent.entries.ratio);
    return recent.count(position) + (ratio > 0 ? seen / ratio : 0);
  }

  constexpr int most_columns() const { return queries.is_float ? 8 : 32; }
  constexpr bool is_latent() const { return values.data == nullptr; }
  constexpr int padded_value_dim() const { return (value_dim + 15) / 16 * 16; }
  constexpr int group_heads() const { return heads / keys.heads; }
  constexpr int block_heads() const { return std::min(group_heads(), columns); }
  constexpr int blocks_per_group() const { return (group_heads() + columns - 1) / columns; }
  constexpr int head_blocks() const { return keys.heads * blocks_per_group(); }
  constexpr int row_blocks() const { return (rows + rows_per_block - 1) / rows_per_block; }
};

// How many of the kernel's blocks the card runs at once.
int resident_attention_blocks(const Card& card, const Attention& job);

void attend(Stream& stream, const Attention& job);

// Must follow attend() where `most_splits` is above 1.
void merge_splits(Stream& stream, const Attention& job);

}  // namespace tacit::cuda
