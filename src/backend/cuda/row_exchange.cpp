#include "backend/cuda/row_exchange.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace tacit::cuda {
namespace {

// A piece has an even number of rows, so it is whole floats in BF16 too.
template <class T>
std::span<T> all_pieces_as(const RowPieces& job) {
  const Staged end = job.pieces.from_row(job.split.ranks * job.split.most());
  return {static_cast<T*>(job.pieces.data), static_cast<T*>(end.data)};
}

}  // namespace

// So that the scratch never grows after the largest step, it has room for floats, and the first
// lane's for a step that is not cut.
RowPieces RowExchange::reserve_pieces(MicroBatch batch, Rows all, bool exact) {
  Lane& lane = lanes_.at(batch.index);
  const RowSplit split{all.count, group_.size()};
  const int64_t rows = split.ranks * split.most() * (batch.index == 0 ? batch.count : 1);
  auto* pieces = lane.pieces.at(lane.started.size()).reserve<float>(rows * all.width);
  return {
      all, split, {pieces, all.width, static_cast<int32_t>(all.width), exact || context_.float32}};
}

Staged RowExchange::own_piece(const RowPieces& job) const {
  return job.pieces.from_row(group_.rank() * job.split.most());
}

// The wire waits for all that the step's stream has had, its collectives included.
void RowExchange::send(MicroBatch batch, const Started& started, FunctionRef<void()> collective) {
  Stream& stream = context_.stream();
  stream.record(packed_);
  wire_.set_dry(stream.is_dry());
  wire_.wait_for(packed_);
  collective();
  Lane& lane = lanes_.at(batch.index);
  wire_.record(lane.arrived);
  lane.started.push_back(started);
}

void RowExchange::start(const op::AllGatherRows& op, Communicator& communicator) {
  const RowPieces job = reserve_pieces(op.batch, op.all, op.exact);
  row_ops_.stage_part(op.own, 1, {0, op.own.width}, op.own.width, own_piece(job));
  send(op.batch, {op, job}, [&] {
    if (!group_.is_simulated()) communicator.all_gather(wire_, all_pieces_as<float>(job));
  });
}

void RowExchange::start(const op::ReduceScatter& op, Communicator& communicator) {
  const RowPieces job = reserve_pieces(op.batch, op.parts, /*exact=*/false);
  move_rows_to_pieces(context_.stream(), job);
  send(op.batch, {op, job}, [&] {
    if (job.pieces.is_float) {
      communicator.reduce_scatter(wire_, all_pieces_as<float>(job));
    } else {
      communicator.reduce_scatter(wire_, all_pieces_as<uint16_t>(job));
    }
  });
}

// No kernel starts early across the wait.
void RowExchange::join(MicroBatch batch) {
  Lane& lane = lanes_.at(batch.index);
  if (lane.started.empty()) return;
  context_.stream().wait_for(lane.arrived);
  for (const Started& started : lane.started) {
    std::visit([&](const auto& op) { unpack(op, started.job); }, started.op);
  }
  lane.started.clear();
}

// A simulated rank takes its own rows for the others', so that they are routed like real ones.
void RowExchange::unpack(const op::AllGatherRows& op, const RowPieces& job) {
  GatheredRows gathered{.from = job};
  if (group_.is_simulated()) gathered.source = group_.rank();
  row_ops_.will_change(op.all);
  if (!op.exact) gathered.copy = row_ops_.will_stage(op.all);
  copy_pieces_to_rows(context_.stream(), gathered);
}

// These row instructions share a launch with the norm that follows.
void RowExchange::unpack(const op::ReduceScatter& op, const RowPieces& job) {
  row_ops_.will_change(op.own);
  if (!op.accumulate) row_ops_.clear(op.own);
  row_ops_.add_staged(op.own, own_piece(job), op.own);
}

void RowExchange::check_all_joined() const {
  check(std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.started.empty(); }),
        "exchanges of rows are joined before any other collective");
}

}  // namespace tacit::cuda
