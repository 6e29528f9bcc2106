#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "backend/cuda/card_expert_cache.h"
#include "backend/cuda/host_failure.h"
#include "backend/cuda/host_poller.h"
#include "backend/cuda/row_ops.h"
#include "backend/host_backend.h"

namespace tacit::cuda {

// Runs the routed experts that are not on the card on a CPU back end. Kernels write the rows to
// pinned memory, and the join reads the sums from there. So the card goes on meanwhile, and a graph
// can hold it all. In a graph the two poll a flag. Where the host may take long, as for a prompt or
// from a disk, a second stream calls it instead, so that no kernel spins for long.
class HostExperts {
 public:
  // The weighted sums, [rows][width]: as floats, or else as sums of exact terms.
  struct Sums {
    Rows floats;
    std::span<double> exact;
  };

  HostExperts(Context& context, RowOps& row_ops, const BackendOptions& options);

  HostBackend& backend() const { return static_cast<HostBackend&>(*backend_); }
  CardExpertCache& card_cache() { return card_cache_; }

  void expect_step() { poller_.alert(); }

  // `choices` says all but what goes to the host.
  void start(Rows in, const GatedMlp& experts, HandOver choices, bool exact);

  // Makes the card wait, and returns where the results will be.
  Sums finish();

  // Throws what the host failed with, if anything, once the card has been waited for.
  void report_failure() const;

 private:
  // All that the call needs. It is kept, as a graph calls with it again.
  struct Job {
    HostExperts* owner;
    uint32_t number;  // from 1
    const GpuMatrix* gate;
    GatedMlp experts;
    Rows in;
    Routing routing;
    int32_t* places;
    Sums sums;
  };

  const Job& find_job(Rows in, const GatedMlp& experts, int64_t used, bool exact);
  const Job& job_at(uint32_t number);
  void run(const Job& job) noexcept;

  Context& context_;
  RowOps& row_ops_;
  std::unique_ptr<Backend> backend_;
  Step no_step_;
  Scratch exchange_{Place::kPinned};
  CardExpertCache card_cache_;
  std::mutex jobs_mutex_;
  std::deque<Job> jobs_;
  std::map<std::pair<const Matrix*, int64_t>, uint32_t> job_numbers_;  // by the gate and the rows
  const Job* started_ = nullptr;
  bool is_polled_ = false;
  HostFailure failure_;
  Event sent_;
  Event computed_;
  HostPoller poller_{[this](uint32_t number) { run(job_at(number)); }};
  Stream stream_;
};

}  // namespace tacit::cuda
