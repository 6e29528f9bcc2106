#pragma once

#include <cstdint>
#include <utility>

#include "backend/create.h"

namespace tacit {

// The kernels that the CUDA back end launches for a stream of ops, worked out without a card and
// not counting NCCL's. Tests hold it equal to the real count for GLM-5's decode steps on an RTX PRO
// 6000. For other models, other cards and prefill it is close. The matrices must be a
// HostBackend's.
class GpuLaunches {
 public:
  explicit GpuLaunches(BackendOptions options) : options_(std::move(options)) {}

  // The launches that `op` adds to those of the ops before it.
  int64_t add(const Op& op);

  // Whether the peer all-reduce can take `op`, which comes next. It is counted as if it did.
  bool peers_may_sum(const op::AllReduce& op) const;

 private:
  // Any other op is a kernel of its own, or else a row instruction.
  template <class T>
  int64_t launches_of(const T& op);
  int64_t launches_of(const op::GatherOutputs& op);
  int64_t launches_of(const op::Linear& op);
  int64_t launches_of(const op::Mla& op);
  int64_t launches_of(const op::FeedForward& op);
  int64_t launches_of(const op::StartExperts& op);
  int64_t launches_of(const op::JoinExperts& op);
  int64_t launches_of(const op::BeginSum& op);
  int64_t launches_of(const op::AllReduce& op);
  int64_t launches_of(const op::AllGather& op);

  // Row instructions that come together share a launch, which is counted for the first.
  int64_t row_instruction();
  int64_t kernels(int64_t count);
  bool fuses(int64_t rows) const;

  BackendOptions options_;
  bool rows_are_open_ = false;  // another row instruction would add no launch
  bool sum_has_begun_ = false;
  bool experts_take_shared_ = false;
  Op last_;  // whose spans may have ended
  int64_t last_launches_ = 0;
};

}  // namespace tacit
