#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "backend/cuda/logit_exchange.h"
#include "backend/cuda/part_sums.h"
#include "backend/cuda/peer_links.h"
#include "backend/cuda/row_exchange.h"

namespace tacit::cuda {

// The collective ops. The order of NCCL's sums changes with the batch, so a deterministic back end
// sums exact terms, whose order does not matter.
class Collectives {
 public:
  Collectives(Context& context, RowOps& row_ops, const Parallelism& parallelism)
      : context_(context),
        row_ops_(row_ops),
        parallelism_(parallelism),
        group_(*parallelism.group),
        part_sums_(context, row_ops),
        row_exchange_(context, row_ops, group_),
        logits_(context, group_) {}

  // Of the card's memory, for sums of up to `values` values.
  int64_t working_bytes(int64_t values) const;

  // On every rank, before any op: checks the links, and chooses how to sum rows of `width`. No
  // collective will have more than `most_bytes`. Throws an Error if the links are faulty.
  void connect(int64_t width, int64_t most_bytes);

  // On the host, and for as long as it takes: a collective on the card gives up on a late rank.
  void wait_for_ranks();

  // Throws DeviceLost if a sum has missed a rank, once the card has been waited for.
  void report_failure() const;

  void begin_sum(Rows sum);

  // Memory, [sum.count][sum.width], that the caller must fill with sums of exact terms. The next
  // all_reduce() adds them to `sum`. Only on a deterministic back end.
  double* exact_terms(Rows sum);

  void all_reduce(Rows sum);
  void start(const op::AllGatherRows& op) { row_exchange_.start(op, *communicator_); }
  void start(const op::ReduceScatter& op) { row_exchange_.start(op, *communicator_); }
  void join(const op::JoinExchanges& op) { row_exchange_.join(op.batch); }

  LogitExchange& logits() { return logits_; }

 private:
  bool sums_parts() const { return !context_.float32 && !context_.deterministic; }
  void choose_sums(int64_t width, int64_t most_rows);
  AllReduceKind race(std::span<const AllReduceKind> kinds, int64_t rows, int64_t width);
  void finish_sum(Rows sum, AllReduceKind kind, std::chrono::milliseconds patience);

  Context& context_;
  RowOps& row_ops_;
  const Parallelism& parallelism_;
  RankGroup& group_;
  PartSums part_sums_;
  RowExchange row_exchange_;
  LogitExchange logits_;
  Scratch terms_;
  bool has_terms_ = false;
  std::unique_ptr<Communicator> communicator_;
  std::optional<PeerLinks> peers_;
  std::map<int64_t, AllReduceKind> kinds_;  // for up to so many rows; NCCL sums any more
};

}  // namespace tacit::cuda
