#include "backend/cuda/row_exchange.h"

#include <span>

namespace tacit::cuda {
namespace {

// A piece has an even number of rows, so it is whole floats in BF16 too.
template <class T>
std::span<T> all_pieces_as(const RowPieces& job) {
  const Staged end = job.pieces.from_row(job.split.ranks * job.split.most());
  return {static_cast<T*>(job.pieces.data), static_cast<T*>(end.data)};
}

}  // namespace

RowPieces RowExchange::reserve_pieces(Rows all, bool exact) {
  const RowSplit split{all.count, group_.size()};
  const bool in_floats = exact || context_.float32;
  const int64_t bytes = split.ranks * split.most() * all.width * (in_floats ? 4 : 2);
  return {
      all,
      split,
      {pieces_.reserve<std::byte>(bytes), all.width, static_cast<int32_t>(all.width), in_floats}};
}

Staged RowExchange::own_piece(const RowPieces& job) const {
  return job.pieces.from_row(group_.rank() * job.split.most());
}

// A simulated rank takes its own rows for the others', so that they are routed like real ones.
void RowExchange::all_gather(const op::AllGatherRows& op, Communicator& communicator) {
  GatheredRows job{.from = reserve_pieces(op.all, op.exact)};
  row_ops_.stage_part(op.own, 1, {0, op.own.width}, op.own.width, own_piece(job.from));
  Stream& stream = context_.stream();
  if (group_.is_simulated()) {
    job.source = group_.rank();
  } else {
    communicator.all_gather(stream, all_pieces_as<float>(job.from));
  }
  if (!op.exact) job.copy = row_ops_.will_stage(op.all);
  copy_pieces_to_rows(stream, job);
}

void RowExchange::reduce_scatter(const op::ReduceScatter& op, Communicator& communicator) {
  const RowPieces job = reserve_pieces(op.parts, /*exact=*/false);
  Stream& stream = context_.stream();
  move_rows_to_pieces(stream, job);
  if (job.pieces.is_float) {
    communicator.reduce_scatter(stream, all_pieces_as<float>(job));
  } else {
    communicator.reduce_scatter(stream, all_pieces_as<uint16_t>(job));
  }
  if (!op.accumulate) row_ops_.clear(op.own);
  row_ops_.add_staged(op.own, own_piece(job), op.own);
}

}  // namespace tacit::cuda
