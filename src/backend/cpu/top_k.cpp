#include "backend/cpu/top_k.h"

#include <algorithm>
#include <functional>

#include "backend/reference/maths.h"

namespace tacit::cpu {

using reference::score_rank;

void TopK::choose(std::span<const float> scores, std::span<int32_t> chosen) {
  // A histogram of the leading bits finds the bin that holds the cut.
  constexpr int kBinShift = 20;
  counts_.assign(size_t{1} << (32 - kBinShift), 0);
  for (const float score : scores) ++counts_[score_rank(score) >> kBinShift];
  size_t bin = counts_.size() - 1;
  size_t wanted = chosen.size();  // from that bin
  for (; counts_[bin] < wanted; --bin) wanted -= counts_[bin];

  // Those in or above the bin. Writing each index and then keeping it or not needs no branch.
  candidates_.resize(chosen.size() - wanted + counts_[bin] + 1);
  size_t kept = 0;
  for (size_t index = 0; index < scores.size(); ++index) {
    candidates_[kept] = static_cast<int32_t>(index);
    kept += static_cast<size_t>(score_rank(scores[index]) >> kBinShift >= bin);
  }
  candidates_.pop_back();

  borderline_.clear();
  for (const int32_t index : candidates_) {
    const uint32_t rank = score_rank(scores[index]);
    if (rank >> kBinShift == bin) borderline_.push_back(rank);
  }
  const auto last = borderline_.begin() + static_cast<ptrdiff_t>(wanted - 1);
  std::ranges::nth_element(borderline_, last, std::greater());
  const uint32_t cut = *last;
  auto ties = std::count(borderline_.begin(), last + 1, cut);

  auto next = chosen.begin();
  for (const int32_t index : candidates_) {
    const uint32_t rank = score_rank(scores[index]);
    if (rank > cut || (rank == cut && ties-- > 0)) *next++ = index;
  }
}

}  // namespace tacit::cpu
