#pragma once

#include <array>
#include <variant>
#include <vector>

#include "backend/cuda/communicator.h"
#include "backend/cuda/kernels/exchange.h"
#include "backend/cuda/row_ops.h"

namespace tacit::cuda {

// The collectives of a step whose rows the ranks share out. The step's stream packs the rows at an
// exchange's start, and unpacks them at its join. In between they cross on a second stream, one
// exchange at a time: some hosts are far slower with two at once.
class RowExchange {
 public:
  // Of scratch: floats for the step, again for its second micro-batch, and the narrow exchanges.
  static constexpr int64_t kBytesPerValue = 8;

  RowExchange(Context& context, RowOps& row_ops, const RankGroup& group)
      : context_(context), row_ops_(row_ops), group_(group) {}

  void start(const op::AllGatherRows& op, Communicator& communicator);
  void start(const op::ReduceScatter& op, Communicator& communicator);
  void join(MicroBatch batch);

  // Before a collective on the step's stream, since NCCL's calls must have one order.
  void check_all_joined() const;

 private:
  struct Started {
    std::variant<op::AllGatherRows, op::ReduceScatter> op;
    RowPieces job;
  };

  // The exchanges of one micro-batch.
  struct Lane {
    std::vector<Started> started;
    std::array<Scratch, 2> pieces;  // for each of those
    Event arrived;
  };

  RowPieces reserve_pieces(MicroBatch batch, Rows all, bool exact);
  Staged own_piece(const RowPieces& job) const;
  void send(MicroBatch batch, const Started& started, FunctionRef<void()> collective);
  void unpack(const op::AllGatherRows& op, const RowPieces& job);
  void unpack(const op::ReduceScatter& op, const RowPieces& job);

  Context& context_;
  RowOps& row_ops_;
  const RankGroup& group_;
  std::array<Lane, MicroBatch::kMost> lanes_;
  Event packed_;
  Stream wire_{context_.card(), Stream::Priority::kUrgent};  // ends before the pieces go
};

}  // namespace tacit::cuda
