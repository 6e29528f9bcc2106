#pragma once

#include <memory>
#include <span>

#include "backend/cuda/communicator.h"
#include "backend/cuda/row_ops.h"

namespace tacit::cuda {

// The collective ops. The order of NCCL's sums changes with the batch, so a deterministic back end
// sums exact terms, whose order does not matter.
class Collectives {
 public:
  Collectives(Context& context, RowOps& row_ops, RankGroup& group)
      : context_(context), row_ops_(row_ops), group_(group) {}

  // Of the card's memory, for sums of up to `values` values.
  int64_t working_bytes(int64_t values) const;

  // On every rank, before any op.
  void connect();

  void begin_sum(Rows sum);

  // Memory, [sum.count][sum.width], that the caller must fill with sums of exact terms. The next
  // all_reduce() adds them to `sum`. Only on a deterministic back end.
  double* exact_terms(Rows sum);

  void all_reduce(Rows sum);
  void all_gather(Rows rows, std::span<const int64_t> bounds);

 private:
  Context& context_;
  RowOps& row_ops_;
  RankGroup& group_;
  Scratch terms_;
  Scratch pieces_;
  bool has_terms_ = false;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace tacit::cuda
