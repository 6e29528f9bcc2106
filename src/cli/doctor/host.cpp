#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>

#include "base/cgroup.h"
#include "base/progress.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/kernel_files.h"
#include "cli/doctor/processes.h"

namespace tacit::doctor {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kGigabyte = 1'000'000'000;

Finding check_memory(const fs::path& root, const Table& meminfo) {
  const int64_t total = meminfo.bytes("MemTotal");
  const int64_t available = meminfo.bytes("MemAvailable");
  Finding finding{
      .topic = "memory",
      .text = fmt::format("{} of {} are available", format_bytes(available), format_bytes(total))};
  if (available >= total / 2) return finding;
  const std::vector<Process> others = other_processes(root);
  const auto largest = std::ranges::max_element(others, {}, &Process::resident_bytes);
  if (largest != others.end() && largest->resident_bytes > total / 4) {
    finding.verdict = Verdict::kWarning;
    finding.text +=
        fmt::format("; {} holds {}", largest->label(), format_bytes(largest->resident_bytes));
    finding.advice = "stop it if it is left over from an earlier run";
  } else if (available < total / 10) {
    finding.verdict = Verdict::kWarning;
    finding.advice = "stop other programs, or empty /dev/shm and any other tmpfs";
  }
  return finding;
}

Finding check_memory_limit(const CgroupLimits& limits, int64_t available) {
  Finding finding{.topic = "cgroup", .text = "no limit on memory is tighter than the machine's"};
  if (limits.free_memory_bytes.value_or(available) >= available) return finding;
  finding.text =
      fmt::format("a limit leaves {} of memory", format_bytes(*limits.free_memory_bytes));
  if (*limits.free_memory_bytes < kGigabyte) {
    finding.verdict = Verdict::kWarning;
    finding.advice = "raise the unit's MemoryMax, or the container's memory";
  }
  return finding;
}

Finding check_processor_quota(double quota, int threads) {
  Finding finding{.topic = "cgroup",
                  .text = fmt::format("a quota allows {:.3g} processors", quota)};
  if (threads > std::ceil(quota)) {
    finding.verdict = Verdict::kWarning;
    finding.text += fmt::format(", so {} threads will be throttled", threads);
    finding.advice = "leave --threads out, or raise the unit's CPUQuota or the container's CPUs";
  }
  return finding;
}

Finding check_huge_pages(const fs::path& root) {
  constexpr std::string_view kSetting = "sys/kernel/mm/transparent_hugepage/enabled";
  const std::string modes = first_line(root / kSetting);  // such as "always [madvise] never"
  Finding finding{.topic = "huge pages", .text = "transparent huge pages are on"};
  if (modes.empty()) {
    finding.text = "this kernel shows no setting for transparent huge pages";
  } else if (modes.find("[never]") != std::string::npos) {
    finding.verdict = Verdict::kWarning;
    finding.text = "transparent huge pages are off, which slows the reading of weights";
    finding.advice = fmt::format("as root: echo madvise > /{}", kSetting);
  }
  return finding;
}

// Weights are shared out equally among the nodes that have processors.
Finding check_numa(const fs::path& root) {
  const fs::path folder = root / "sys/devices/system/node";
  std::vector<int64_t> sizes;
  std::vector<std::string> descriptions;
  for (const int number : numbered_entries(folder, "node")) {
    const fs::path node = folder / fmt::format("node{}", number);
    const std::string processors = first_line(node / "cpulist");
    if (processors.empty()) continue;
    sizes.push_back(Table(node / "meminfo").bytes("MemTotal"));
    descriptions.push_back(fmt::format("node {} has processors {} and {}", number, processors,
                                       format_bytes(sizes.back())));
  }
  if (sizes.size() < 2) return {.topic = "NUMA", .text = "one node"};
  Finding finding{.topic = "NUMA", .text = fmt::format("{}", fmt::join(descriptions, "; "))};
  if (const auto [least, most] = std::ranges::minmax(sizes); least < most / 4 * 3) {
    finding.verdict = Verdict::kWarning;
    finding.advice =
        "each node stores an equal share of the weights, so give them equal memory, or keep to the "
        "larger ones with numactl --cpunodebind";
  }
  return finding;
}

}  // namespace

Findings check_host(const fs::path& root, int threads) {
  const Table meminfo(root / "proc/meminfo");
  const CgroupLimits limits = read_cgroup_limits(root);
  Findings findings = {check_memory(root, meminfo),
                       check_memory_limit(limits, meminfo.bytes("MemAvailable"))};
  if (limits.processors) findings.push_back(check_processor_quota(*limits.processors, threads));
  findings.push_back(check_huge_pages(root));
  if (const int64_t idle = meminfo.number("HugePages_Free") * meminfo.bytes("Hugepagesize");
      idle > kGigabyte) {
    findings.push_back({Verdict::kWarning, "huge pages",
                        format_bytes(idle) + " are reserved and idle, and tacit cannot use them",
                        "unless another program needs them, as root: sysctl vm.nr_hugepages=0"});
  }
  findings.push_back(check_numa(root));
  return findings;
}

Finding check_open_files(int64_t connections) {
  constexpr int64_t kOtherFiles = 128;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  Finding finding{.topic = "open files", .text = fmt::format("up to {}", limit.rlim_max)};
  if (std::cmp_less(limit.rlim_max, connections + kOtherFiles)) {
    finding.verdict = Verdict::kWarning;
    finding.text += fmt::format(", which is too few for {} connections", connections);
    finding.advice = "raise the unit's LimitNOFILE or ulimit -Hn, or lower --max-connections";
  }
  return finding;
}

}  // namespace tacit::doctor
