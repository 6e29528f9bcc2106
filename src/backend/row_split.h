#pragma once

#include <array>
#include <cstdint>

#include "backend/step.h"
#include "base/arithmetic.h"

namespace tacit {

// How ranks share out the rows of a step. A later row of a prompt attends to more, so the rows are
// cut into two blocks for each rank, and a rank takes one from either end.
struct RowSplit {
  static constexpr int64_t kBlocksEach = 2;
  static constexpr int64_t kNoRow = -1;

  constexpr std::array<Range, kBlocksEach> blocks_of(int64_t rank) const {
    const int64_t blocks = kBlocksEach * ranks;
    return {even_part(rows, rank, blocks), even_part(rows, blocks - 1 - rank, blocks)};
  }

  constexpr int64_t count_of(int64_t rank) const {
    const auto [early, late] = blocks_of(rank);
    return early.size() + late.size();
  }

  // No rank has more. It is even, and never less for more rows.
  constexpr int64_t most() const { return kBlocksEach * divide_up(rows, kBlocksEach * ranks); }

  // The step's row that is a rank's row `index`, or kNoRow past its last.
  constexpr int64_t row_of(int64_t rank, int64_t index) const {
    const auto [early, late] = blocks_of(rank);
    if (index < early.size()) return early.begin + index;
    const int64_t row = late.begin + index - early.size();
    return row < late.end ? row : kNoRow;
  }

  int64_t rows = 0;
  int64_t ranks = 1;
};

// A rank's rows as a step of their own, without outputs or recurrent state. What a block has of a
// sequence is a sequence there, and may be a part of a tree.
Step own_rows_of(const Step& step, int rank, int ranks);

}  // namespace tacit
