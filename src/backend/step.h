#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/token.h"

namespace tacit {

// The cache is handed out in pages of this many slots. A slot holds one token in every stream.
inline constexpr int32_t kPageSlots = 16;

// In place of a slot of the pool of recurrent states.
inline constexpr int32_t kNoState = -1;

// In place of a token that the host has not seen yet: the one drawn for an output row of the step
// before. Only for a back end that draws tokens. The mapping is its own inverse.
constexpr TokenId drawn_token(int32_t output) {
  return -1 - output;
}

// The numbers of rows that a forward pass works on.
struct StepShape {
  int64_t rows = 0;
  int64_t output_rows = 0;
  bool split = false;  // the ranks share out the rows, as RowSplit says; never in a recorded pass
};

// One forward pass, as flat arrays. It has a row for each new token, and the rows of a sequence
// are adjacent and in order. Prefill and decode differ only in how many rows a sequence has.
struct Step {
  // Per row.
  std::vector<TokenId> tokens;
  std::vector<int32_t> positions;  // the row attends to positions [0, position] of its sequence
  std::vector<int32_t> slots;      // where its cache entries are written

  // Per row, or empty if no sequence's rows form a tree. A tree has at most 64 rows, which lie in
  // adjacent places of the page table from the root's position on, each after its parent. Bit j is
  // set if row j of the tree is this row or an ancestor of it; 0 marks a row outside any tree. A
  // row's last popcount(ancestors) positions are those rows, and the others are as usual.
  std::vector<uint64_t> ancestors;

  // Per sequence, and one more at the end.
  std::vector<int32_t> row_offsets{0};
  std::vector<int32_t> page_offsets{0};

  // The page tables, one after another. Position p of sequence s lies in page
  // pages[page_offsets[s] + p / kPageSlots].
  std::vector<int32_t> pages;

  // The rows that need logits, ascending.
  std::vector<int32_t> output_rows;

  // Slots of the pool of recurrent states. Both may be empty for a model that has no such state.
  // A sequence may save into the slot that it starts from only if that is its one save in the step.
  // No other sequence of the step uses a slot that is saved into. Of a tree, the root saves and
  // the other rows do not.
  std::vector<int32_t> states;  // per sequence: before its first row; unread at position 0
  std::vector<int32_t> saves;   // per row: gets the state after the row, or is kNoState

  int64_t rows() const { return static_cast<int64_t>(tokens.size()); }
  StepShape shape() const { return {rows(), std::ssize(output_rows)}; }
  int64_t sequences() const { return static_cast<int64_t>(row_offsets.size()) - 1; }

  // Adds a sequence with the page table `table`, whose new tokens start at position `first`. Any
  // recurrent state advances in the slot `state`.
  void add_sequence(std::span<const int32_t> table, std::span<const TokenId> added, int32_t first,
                    int32_t state = 0) {
    pages.insert(pages.end(), table.begin(), table.end());
    for (const TokenId token : added) {
      tokens.push_back(token);
      positions.push_back(first);
      slots.push_back(slot_of(sequences(), first++));
    }
    page_offsets.push_back(static_cast<int32_t>(pages.size()));
    row_offsets.push_back(static_cast<int32_t>(rows()));
    if (!ancestors.empty()) ancestors.resize(rows());
    states.push_back(state);
    saves.resize(rows(), kNoState);
    if (!added.empty()) saves.back() = state;
  }

  // Makes a tree of the last parents.size() + 1 rows, which have been added as a chain. Row j + 1
  // of the tree becomes a child of its row parents[j].
  void branch(std::span<const int32_t> parents) {
    ancestors.resize(rows());
    const int64_t root = rows() - std::ssize(parents) - 1;
    ancestors[root] = 1;
    if (std::ssize(saves) == rows()) std::swap(saves[root], saves.back());
    for (int64_t node = 1; node <= std::ssize(parents); ++node) {
      const int64_t parent = root + parents[node - 1];
      positions[root + node] = positions[parent] + 1;
      ancestors[root + node] = ancestors[parent] | uint64_t{1} << node;
    }
  }

  int64_t sequence_of(int64_t row) const {
    return std::upper_bound(row_offsets.begin(), row_offsets.end(), row) - row_offsets.begin() - 1;
  }

  int32_t slot_of(int64_t sequence, int32_t position) const {
    return pages[page_offsets[sequence] + position / kPageSlots] * kPageSlots +
           position % kPageSlots;
  }

  // The slots of out.size() positions from `first`.
  void list_slots(int64_t sequence, int64_t first, std::span<int32_t> out) const {
    const int32_t* table = &pages[page_offsets[sequence]];
    auto position = static_cast<uint32_t>(first);
    for (int32_t& slot : out) {
      slot =
          table[position / kPageSlots] * kPageSlots + static_cast<int32_t>(position % kPageSlots);
      ++position;
    }
  }

  uint64_t ancestors_of(int64_t row) const { return ancestors.empty() ? 0 : ancestors[row]; }

  // The row of the token before this row's. It lies before the sequence's rows if the step does
  // not have that token. Any tree must be whole.
  int64_t parent_of(int64_t row) const {
    const uint64_t path = ancestors_of(row);
    if (path <= 1) return row - 1;
    return row - (std::bit_width(path) - std::bit_width(path - std::bit_floor(path)));
  }

  // How many of the row's leading positions lie at their own places in the page table.
  int32_t positions_in_place(int64_t row) const {
    const uint64_t path = ancestors_of(row);
    return positions[row] + 1 - std::popcount(path) + std::countr_one(path);
  }

  // Whether a row sees what the row before it in its sequence does, and itself.
  bool extends_previous(int64_t row) const {
    const uint64_t path = ancestors_of(row);
    return path - std::bit_floor(path) == ancestors_of(row - 1);
  }

  // The place in the page table of what the row sees at `position`.
  int32_t place_seen(int64_t row, int32_t position) const {
    uint64_t path = ancestors_of(row);
    const int32_t root = positions[row] + 1 - std::popcount(path);
    if (position < root) return position;
    for (int32_t depth = root; depth < position; ++depth) path &= path - 1;
    return root + std::countr_zero(path);
  }

  // The slot that the row sees at `position`.
  int32_t slot_seen(int64_t row, int64_t sequence, int64_t position) const {
    return slot_of(sequence, place_seen(row, static_cast<int32_t>(position)));
  }

  // The slots that the row sees at out.size() positions from `first`.
  void list_seen_slots(int64_t row, int64_t first, std::span<int32_t> out) const {
    const int64_t sequence = sequence_of(row);
    list_slots(sequence, first, out);
    for (auto i = std::max<int64_t>(positions_in_place(row) - first, 0); i < std::ssize(out); ++i) {
      out[i] = slot_seen(row, sequence, first + i);
    }
  }
};

}  // namespace tacit
