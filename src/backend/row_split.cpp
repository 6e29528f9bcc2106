#include "backend/row_split.h"

#include <algorithm>
#include <vector>

namespace tacit {
namespace {

template <class T>
void append(const std::vector<T>& from, Range range, std::vector<T>& to) {
  if (!from.empty()) to.insert(to.end(), from.begin() + range.begin, from.begin() + range.end);
}

}  // namespace

Step own_rows_of(const Step& step, int rank, int ranks) {
  Step own;
  for (const Range block : RowSplit{step.rows(), ranks}.blocks_of(rank)) {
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

}  // namespace tacit
