#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "backend/step_tally.h"

// How long a step would take, from the work of its ops and a machine's rates.
namespace tacit {

// What a step's time goes to.
enum class Term {
  kMemory,
  kArithmetic,
  kSmallKernels,
  kCollectives,
  kHostExperts,
  kPinnedCache,
  kDisk
};
inline constexpr int kTerms = static_cast<int>(Term::kDisk) + 1;

std::string_view term_name(Term term);

struct Link {
  double latency_seconds = 0;  // of a small all-reduce over all ranks, by NCCL or MPI
  double bytes_a_second = 0;   // that one rank sends, and that a GPU takes from the host
};

// One rank's share of a machine.
struct RankRates {
  Ceilings device;
  bool is_gpu = false;
  int ranks = 1;
  Link link;
  double summed_value_bytes = 4;  // on the wire
  AllReduceKind all_reduce = AllReduceKind::kAuto;

  double experts_on_host = 0;  // the share of the routed experts that a GPU leaves to the CPU
  Ceilings host;               // needed only then

  // What is not resident: a share of the routed experts, which are taken to be used evenly, and
  // other weights, which every step reads.
  double experts_on_disk = 0;
  double other_bytes_on_disk = 0;
  double disk_bytes_a_second = 0;
};

struct StepTime {
  double& operator[](Term term) { return seconds[static_cast<int>(term)]; }
  double operator[](Term term) const { return seconds[static_cast<int>(term)]; }

  double total() const;
  Term largest() const;

  std::array<double, kTerms> seconds{};
};

StepTime estimate_step(std::span<const TalliedOp> ops, const RankRates& rates);

}  // namespace tacit
