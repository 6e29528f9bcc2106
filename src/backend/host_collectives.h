#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/ops.h"
#include "backend/rank_group.h"
#include "base/buffer.h"

namespace tacit {

// The collective ops, over rows in the host's memory.
class HostCollectives {
 public:
  explicit HostCollectives(RankGroup& group) : group_(group) {}

  void begin_sum(Rows sum) const;

  // Zeros, [sum.count][sum.width], to which the caller may add results of exact_term(). The next
  // all_reduce() adds them to `sum`, and rounds only once.
  std::span<double> exact_terms(Rows sum);

  void all_reduce(Rows sum);
  void all_gather(Rows rows, std::span<const int64_t> bounds);
  void all_gather_rows(Rows own, Rows all);
  void reduce_scatter(const op::ReduceScatter& op);

 private:
  // Room for RowSplit::most() of the rows for each rank.
  Rows reserve_pieces(Rows all);

  RankGroup& group_;
  std::vector<double> exact_terms_;
  Buffer pieces_;
};

}  // namespace tacit
