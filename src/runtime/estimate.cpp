#include "runtime/estimate.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/least_time.h"

namespace tacit {
namespace {

// The shares of the ceilings that the kernels reach, and the time that a launch takes beyond its
// work. docs/planning.md says where they come from.
struct Efficiency {
  double memory = 0;
  double arithmetic = 0;
  double launch_seconds = 0;
};
constexpr Efficiency kCpu{.memory = 0.95, .arithmetic = 0.55, .launch_seconds = 2e-6};
constexpr Efficiency kGpu{.memory = 0.85, .arithmetic = 0.3, .launch_seconds = 2.5e-6};

// One thread block finds the best of a row's positions, and attention then gathers them.
constexpr double kSelectionSeconds = 18e-6;

std::pair<Term, double> bound(const Work& work, const Ceilings& ceilings, Efficiency efficiency) {
  const LeastTime least = least_time(work, ceilings);
  const double reading = least.reading / efficiency.memory;
  const double multiplying = least.multiplying / efficiency.arithmetic;
  return reading > multiplying ? std::pair(Term::kMemory, reading)
                               : std::pair(Term::kArithmetic, multiplying);
}

// In a ring, a rank sends nearly all the rows once to gather them, and twice to sum them.
double ring_seconds(const TalliedOp& op, const RankRates& rates) {
  double copies = op.kind == OpKind::kAllGather ? 1 : rates.summed_value_bytes / 4;
  if (op.kind == OpKind::kAllReduce) copies *= 2;
  const double sent = copies * op.work.bytes * (rates.ranks - 1) / rates.ranks;
  return rates.link.latency_seconds + sent / rates.link.bytes_a_second;
}

// A round of the peer all-reduce is taken to need half of NCCL's latency. Left to itself, the back
// end uses whichever kind is fastest.
double collective_seconds(const TalliedOp& op, const RankRates& rates) {
  const double by_ring = ring_seconds(op, rates);
  if (!op.peers_may_sum) return by_ring;
  const double round = rates.link.latency_seconds / 2;
  const double ring_sending = by_ring - rates.link.latency_seconds;
  const double one_shot = round + ring_sending * rates.ranks / 2;
  switch (rates.all_reduce) {
    case AllReduceKind::kOneShot:
      return one_shot;
    case AllReduceKind::kTwoShot:
      return 2 * round + ring_sending;
    case AllReduceKind::kBySocket:
      return 3 * round + ring_sending;
    default:
      return std::min(one_shot, by_ring);
  }
}

// The reading that a peer all-reduce saves the ops after it, by fetching their weights while it
// waits. That is taken to fill half of a wait, and no more of a long one than of NCCL's shortest.
double fetching_seconds(const TalliedOp& op, const RankRates& rates) {
  const double wait = collective_seconds(op, rates);
  const bool fetches =
      op.may_fetch && (rates.all_reduce != AllReduceKind::kAuto || wait < ring_seconds(op, rates));
  return fetches ? std::min(wait, rates.link.latency_seconds) / 2 : 0;
}

// For all the experts of the op: on the CPU, or streamed through the GPU if that is faster.
double host_expert_seconds(const Work& work, const RankRates& rates) {
  return std::min(bound(work, rates.host, kCpu).second, work.bytes / rates.link.bytes_a_second);
}

// Exchanges cross in turn, beside the kernels. Times count from the start of the step.
class Wire {
 public:
  // Both return how long the kernels wait.
  double send(const TalliedOp& op, double now, double seconds) {
    if (!op.starts) return seconds;
    free_at_ = std::max(free_at_, now) + seconds;
    arrivals_.at(*op.starts) = free_at_;
    return 0;
  }

  double join(int64_t batch, double now) const { return std::max(arrivals_.at(batch) - now, 0.0); }

 private:
  double free_at_ = 0;
  std::array<double, MicroBatch::kMost> arrivals_{};
};

}  // namespace

std::string_view term_name(Term term) {
  constexpr std::array<std::string_view, kTerms> kNames = {
      "memory bandwidth",   "arithmetic",          "small kernels", "collectives",
      "experts on the CPU", "the KV cache in RAM", "the disk"};
  return kNames.at(static_cast<int>(term));
}

double StepTime::total() const {
  return std::reduce(seconds.begin(), seconds.end());
}

Term StepTime::largest() const {
  return static_cast<Term>(std::ranges::max_element(seconds) - seconds.begin());
}

StepTime estimate_step(std::span<const TalliedOp> ops, const RankRates& rates) {
  const Efficiency efficiency = rates.is_gpu ? kGpu : kCpu;
  StepTime time;
  Wire wire;
  double fetched = 0;  // seconds of reading, by the last collective
  for (const TalliedOp& op : ops) {
    time[Term::kSmallKernels] += static_cast<double>(op.launches) * efficiency.launch_seconds +
                                 (op.keeps_the_best ? kSelectionSeconds : 0);
    if (op.joins) time[Term::kCollectives] += wire.join(*op.joins, time.total());
    if (is_collective(op.kind)) {
      time[Term::kCollectives] += wire.send(op, time.total(), collective_seconds(op, rates));
      fetched = fetching_seconds(op, rates);
      continue;
    }
    const double on_host = op.kind == OpKind::kRoutedExperts ? rates.experts_on_host : 0;
    const auto [term, seconds] = bound(op.work, rates.device, efficiency);
    const double host_seconds = on_host > 0 ? on_host * host_expert_seconds(op.work, rates) : 0;
    time[term] += (1 - on_host) * seconds;
    time[Term::kHostExperts] += host_seconds;
    if (term == Term::kMemory && op.kind != OpKind::kRoutedExperts) {
      const double saved = std::min(fetched, seconds);
      time[Term::kCollectives] -= saved;
      fetched -= saved;
    }
    if (op.kind == OpKind::kRoutedExperts && rates.experts_on_disk > 0) {
      // Reads overlap the experts' own work.
      const double reading = rates.experts_on_disk * op.work.bytes / rates.disk_bytes_a_second;
      time[Term::kDisk] += std::max(reading - (1 - on_host) * seconds - host_seconds, 0.0);
    }
  }
  if (rates.other_bytes_on_disk > 0) {
    time[Term::kDisk] += rates.other_bytes_on_disk / rates.disk_bytes_a_second;
  }
  return time;
}

}  // namespace tacit
