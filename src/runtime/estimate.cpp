#include "runtime/estimate.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/least_time.h"

namespace tacit {
namespace {

// The shares of the ceilings that the kernels reach, and the time that an op takes beyond its work.
// docs/planning.md says where they come from.
struct Efficiency {
  double memory = 0;
  double arithmetic = 0;
  double op_seconds = 0;
};
constexpr Efficiency kCpu{.memory = 0.95, .arithmetic = 0.55, .op_seconds = 2e-6};
constexpr Efficiency kGpu{.memory = 0.85, .arithmetic = 0.3, .op_seconds = 2.3e-6};

std::pair<Term, double> bound(const Work& work, const Ceilings& ceilings, Efficiency efficiency) {
  const LeastTime least = least_time(work, ceilings);
  const double reading = least.reading / efficiency.memory;
  const double multiplying = least.multiplying / efficiency.arithmetic;
  return reading > multiplying ? std::pair(Term::kMemory, reading)
                               : std::pair(Term::kArithmetic, multiplying);
}

// In a ring, a rank sends nearly all the rows once to gather them, and twice to sum them.
double collective_seconds(const OpEvent& event, const RankRates& rates) {
  double copies = event.kind == OpKind::kAllGather ? 1 : rates.summed_value_bytes / 4;
  if (event.kind == OpKind::kAllReduce) copies *= 2;
  const double sent = copies * event.work.bytes * (rates.ranks - 1) / rates.ranks;
  return rates.link.latency_seconds + sent / rates.link.bytes_a_second;
}

// For all the experts of the op: on the CPU, or streamed through the GPU if that is faster.
double host_expert_seconds(const Work& work, const RankRates& rates) {
  return std::min(bound(work, rates.host, kCpu).second, work.bytes / rates.link.bytes_a_second);
}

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

StepTime estimate_step(std::span<const OpEvent> events, const RankRates& rates) {
  const Efficiency efficiency = rates.is_gpu ? kGpu : kCpu;
  StepTime time;
  for (const OpEvent& event : events) {
    if (is_collective(event.kind)) {
      time[Term::kCollectives] += collective_seconds(event, rates);
      continue;
    }
    const double on_host = event.kind == OpKind::kRoutedExperts ? rates.experts_on_host : 0;
    const auto [term, seconds] = bound(event.work, rates.device, efficiency);
    const double host_seconds = on_host > 0 ? on_host * host_expert_seconds(event.work, rates) : 0;
    time[term] += (1 - on_host) * seconds;
    time[Term::kSmallKernels] += efficiency.op_seconds;
    time[Term::kHostExperts] += host_seconds;
    if (event.kind == OpKind::kRoutedExperts && rates.experts_on_disk > 0) {
      // Reads overlap the experts' own work.
      const double reading = rates.experts_on_disk * event.work.bytes / rates.disk_bytes_a_second;
      time[Term::kDisk] += std::max(reading - (1 - on_host) * seconds - host_seconds, 0.0);
    }
  }
  if (rates.other_bytes_on_disk > 0) {
    time[Term::kDisk] += rates.other_bytes_on_disk / rates.disk_bytes_a_second;
  }
  return time;
}

}  // namespace tacit
