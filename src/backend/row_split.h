#pragma once

#include <array>
#include <cstdint>

#include "backend/step.h"
#include "base/arithmetic.h"

namespace tacit {

// One of `count` even runs of a step's rows. A later one attends to the earlier ones.
struct MicroBatch {
  static constexpr int64_t kMost = 2;

  constexpr Range rows_of(int64_t step_rows) const { return even_part(step_rows, index, count); }

  int64_t index = 0;
  int64_t count = 1;
};

// How ranks share out the rows of a micro-batch. A later row of a prompt attends to more, so the
// rows are cut into two blocks for each rank, and a rank takes one from either end.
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

  // The row that is a rank's row `index`, or kNoRow past its last.
  constexpr int64_t row_of(int64_t rank, int64_t index) const {
    const auto [early, late] = blocks_of(rank);
    if (index < early.size()) return early.begin + index;
    const int64_t row = late.begin + index - early.size();
    return row < late.end ? row : kNoRow;
  }

  int64_t rows = 0;
  int64_t ranks = 1;
};

// A micro-batch, or a rank's rows of one, as a step of their own, without outputs or recurrent
// state. What a block has of a sequence is a sequence there, and may be a part of a tree.
Step part_of(const Step& step, MicroBatch batch);
Step part_of(const Step& step, MicroBatch batch, int rank, int ranks);

}  // namespace tacit
