#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backend/gpu_launches.h"
#include "backend/profiler.h"

namespace tacit {

// What one op asks of a device.
struct TalliedOp {
  Work work;
  OpKind kind = OpKind::kLocal;
  int64_t launches = 0;         // on the CPU, one for each op that computes
  bool peers_may_sum = false;   // an all-reduce that need not be NCCL's
  bool may_fetch = false;       // such a one that a norm follows, whose kernel then fetches weights
  bool keeps_the_best = false;  // of more positions than a selection takes

  // The index of a micro-batch, for an exchange that only starts, and for the op that waits for it.
  std::optional<int64_t> starts;
  std::optional<int64_t> joins;
};

// Counts what a model on backend() asks for, without doing any of it.
class StepTally final : private Ops {
 public:
  StepTally(const BackendOptions& options, bool is_gpu);

  // For a ModelRunner. This must outlive it.
  std::unique_ptr<Backend> backend();

  // A GPU's decode steps are CUDA graphs, whose ops are those of the longest context. With 0, each
  // step has its own.
  void assume_context(int64_t positions) { assumed_context_ = positions; }

  // Those since the last call.
  std::vector<TalliedOp> take() { return std::exchange(ops_, {}); }

 private:
  void begin_step(const Step& step) override;
  void enqueue(const Op& op) override;
  std::span<const std::byte> read(std::span<const std::byte> memory) override { return memory; }
  bool context_may_exceed(int64_t positions) const override;

  BackendOptions options_;
  bool is_gpu_;
  std::unique_ptr<Backend> dry_;
  Profiler profiler_{*dry_};
  GpuLaunches launches_{options_};
  int64_t assumed_context_ = 0;
  std::vector<TalliedOp> ops_;
};

}  // namespace tacit
