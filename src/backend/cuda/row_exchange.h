#pragma once

#include "backend/cuda/communicator.h"
#include "backend/cuda/kernels/exchange.h"
#include "backend/cuda/row_ops.h"

namespace tacit::cuda {

// The collectives of a step whose rows the ranks share out. The rank's own rows go to and from its
// piece by row instructions, which share a launch with the norm beside them.
class RowExchange {
 public:
  static constexpr int64_t kBytesPerValue = 8;  // of scratch, with what that outgrows

  RowExchange(Context& context, RowOps& row_ops, const RankGroup& group)
      : context_(context), row_ops_(row_ops), group_(group) {}

  void all_gather(const op::AllGatherRows& op, Communicator& communicator);
  void reduce_scatter(const op::ReduceScatter& op, Communicator& communicator);

 private:
  RowPieces reserve_pieces(Rows all, bool exact);
  Staged own_piece(const RowPieces& job) const;

  Context& context_;
  RowOps& row_ops_;
  const RankGroup& group_;
  Scratch pieces_;
};

}  // namespace tacit::cuda
