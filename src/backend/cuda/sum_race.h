#pragma once

#include <optional>

#include "backend/cuda/part_sums.h"

namespace tacit::cuda {

// On every rank: sums known values of this shape many times over, plainly and in a graph, ending
// each by `finish` and the last with a norm. Returns the seconds of one sum on the slowest rank, or
// nothing if any rank's result was wrong.
std::optional<double> race_sum(Context& context, RowOps& row_ops, RankGroup& group, PartSums& sums,
                               int64_t rows, int64_t width, FunctionRef<void(Rows)> finish);

}  // namespace tacit::cuda
