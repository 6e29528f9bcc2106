// Stands in for base/topology.cpp, since there is no hwloc for Arm: one node, and no binding.

#include <sched.h>

#include <algorithm>

#include "base/topology.h"

namespace tacit {

Topology::Topology(hwloc_topology* loaded, std::optional<double> processor_quota)
    : hwloc_(loaded), processor_quota_(processor_quota) {}

Topology::~Topology() = default;

std::shared_ptr<const Topology> Topology::system() {
  return std::make_shared<const Topology>(nullptr, std::nullopt);
}

std::shared_ptr<const Topology> Topology::synthetic(const std::string& /*description*/,
                                                    std::optional<double> /*processor_quota*/) {
  return system();
}

int Topology::default_threads() const {
  // Most processors run two threads on a core.
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return std::max(CPU_COUNT(&allowed) / 2, 1);
}

std::vector<ThreadPlace> Topology::place_threads(int threads) const {
  return std::vector<ThreadPlace>(threads);
}

void Topology::bind_this_thread(const ThreadPlace& /*place*/) const {}

void Topology::bind_memory(std::span<std::byte> /*memory*/, const ThreadPlace& /*reader*/) const {}

void Topology::interleave_memory(std::span<std::byte> /*memory*/,
                                 std::span<const ThreadPlace> /*readers*/) const {}

}  // namespace tacit
