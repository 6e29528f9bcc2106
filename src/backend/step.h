#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/token.h"

namespace tacit {

// The cache is handed out in pages of this many slots. A slot holds one token in every stream.
inline constexpr int32_t kPageSlots = 16;

// One forward pass, as flat arrays. It has a row for each new token, and the rows of a sequence
// are adjacent and in order. Prefill and decode differ only in how many rows a sequence has.
struct Step {
  // Per row.
  std::vector<TokenId> tokens;
  std::vector<int32_t> positions;  // the row attends to positions [0, position] of its sequence
  std::vector<int32_t> slots;      // where its cache entries are written

  // Per sequence, and one more at the end.
  std::vector<int32_t> row_offsets{0};
  std::vector<int32_t> page_offsets{0};

  // The page tables, one after another. Position p of sequence s lies in page
  // pages[page_offsets[s] + p / kPageSlots].
  std::vector<int32_t> pages;

  // The rows that need logits, ascending.
  std::vector<int32_t> output_rows;

  int64_t rows() const { return static_cast<int64_t>(tokens.size()); }
  int64_t sequences() const { return static_cast<int64_t>(row_offsets.size()) - 1; }

  int64_t sequence_of(int64_t row) const {
    return std::upper_bound(row_offsets.begin(), row_offsets.end(), row) - row_offsets.begin() - 1;
  }

  int32_t slot_of(int64_t sequence, int32_t position) const {
    return pages[page_offsets[sequence] + position / kPageSlots] * kPageSlots +
           position % kPageSlots;
  }
};

}  // namespace tacit
