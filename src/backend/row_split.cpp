#include "backend/row_split.h"

#include <algorithm>
#include <span>
#include <vector>

namespace tacit {
namespace {

template <class T>
void append(const std::vector<T>& from, Range range, std::vector<T>& to) {
  if (!from.empty()) to.insert(to.end(), from.begin() + range.begin, from.begin() + range.end);
}

Step take_blocks(const Step& step, std::span<const Range> blocks) {
  Step own;
  for (const Range block : blocks) {
    for (int64_t first = block.begin; first < block.end;) {
      const int64_t sequence = step.sequence_of(first);
      const Range rows{first, std::min<int64_t>(step.row_offsets[sequence + 1], block.end)};
      append(step.tokens, rows, own.tokens);
      append(step.positions, rows, own.positions);
      append(step.slots, rows, own.slots);
      append(step.ancestors, rows, own.ancestors);
      append(step.pages, {step.page_offsets[sequence], step.page_offsets[sequence + 1]}, own.pages);
      own.row_offsets.push_back(static_cast<int32_t>(own.rows()));
      own.page_offsets.push_back(static_cast<int32_t>(own.pages.size()));
      first = rows.end;
    }
  }
  return own;
}

}  // namespace

Step part_of(const Step& step, MicroBatch batch) {
  return take_blocks(step, std::array{batch.rows_of(step.rows())});
}

Step part_of(const Step& step, MicroBatch batch, int rank, int ranks) {
  const Range rows = batch.rows_of(step.rows());
  std::array blocks = RowSplit{rows.size(), ranks}.blocks_of(rank);
  for (Range& block : blocks) block = {rows.begin + block.begin, rows.begin + block.end};
  return take_blocks(step, blocks);
}

}  // namespace tacit
