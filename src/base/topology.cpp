#include "base/topology.h"

#include <hwloc.h>

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/cgroup.h"
#include "base/error.h"

namespace tacit {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap make_bitmap(std::span<const int> members = {}) {
  Bitmap bitmap(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  for (const int member : members) hwloc_bitmap_set(bitmap.get(), member);
  return bitmap;
}

std::vector<int> members_of(hwloc_const_bitmap_t bitmap) {
  std::vector<int> members;
  for (int bit = hwloc_bitmap_first(bitmap); bit >= 0; bit = hwloc_bitmap_next(bitmap, bit)) {
    members.push_back(bit);
  }
  return members;
}

hwloc_topology_t load(const std::string& synthetic_description) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) fail("cannot start hwloc: {}", errno_text());
  const bool described = synthetic_description.empty() ||
                         hwloc_topology_set_synthetic(topology, synthetic_description.c_str()) == 0;
  if (!described || hwloc_topology_load(topology) != 0) {
    const std::string cause = errno_text();
    hwloc_topology_destroy(topology);
    fail("cannot read the processor topology: {}", cause);
  }
  return topology;
}

hwloc_topology_t load_within_affinity() {
  hwloc_topology_t topology = load("");
  const Bitmap allowed = make_bitmap();
  if (hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_PROCESS) == 0) {
    [[maybe_unused]] const int ignored = hwloc_topology_restrict(topology, allowed.get(), 0);
  }
  return topology;
}

}  // namespace

std::shared_ptr<const Topology> Topology::system() {
  static const auto topology = current();
  return topology;
}

std::shared_ptr<const Topology> Topology::current() {
  return std::make_shared<const Topology>(load_within_affinity(), read_cgroup_limits().processors);
}

std::shared_ptr<const Topology> Topology::synthetic(const std::string& description,
                                                    std::optional<double> processor_quota) {
  return std::make_shared<const Topology>(load(description), processor_quota);
}

Topology::Topology(hwloc_topology* loaded, std::optional<double> processor_quota)
    : hwloc_(loaded), processor_quota_(processor_quota) {
  // Where the system reports no cores, each processor counts as one.
  const int depth = hwloc_get_type_or_below_depth(hwloc_, HWLOC_OBJ_CORE);
  for (hwloc_obj_t core = hwloc_get_obj_by_depth(hwloc_, depth, 0); core != nullptr;
       core = core->next_cousin) {
    const int memory = hwloc_bitmap_first(core->nodeset);
    auto node = std::ranges::find(nodes_, memory, &Node::memory);
    if (node == nodes_.end()) node = nodes_.insert(node, Node{memory, {}});
    node->cores.push_back(members_of(core->cpuset));
  }
  check(!nodes_.empty(), "the machine has a processor");
}

Topology::~Topology() {
  hwloc_topology_destroy(hwloc_);
}

int Topology::core_count() const {
  size_t cores = 0;
  for (const Node& node : nodes_) cores += node.cores.size();
  return static_cast<int>(cores);
}

int Topology::default_threads() const {
  // Rounding up would have the whole team throttled at the end of every period.
  const double quota = std::floor(processor_quota_.value_or(core_count()));
  return static_cast<int>(std::clamp<double>(quota, 1, core_count()));
}

std::vector<ThreadPlace> Topology::place_threads(int threads) const {
  std::vector<ThreadPlace> places;
  const int cores = core_count();
  int64_t cores_so_far = 0;
  for (const Node& node : nodes_) {
    cores_so_far += std::ssize(node.cores);
    const auto end = static_cast<size_t>(divide_up(threads * cores_so_far, cores));
    if (end == places.size()) continue;
    ThreadPlace anywhere{places.empty() ? 0 : places.back().node + 1, node.memory, {}};
    for (const Core& core : node.cores) {
      if (threads == cores) places.push_back({anywhere.node, node.memory, core});
      anywhere.processors.insert(anywhere.processors.end(), core.begin(), core.end());
    }
    places.resize(end, anywhere);
  }
  return places;
}

void Topology::bind_this_process(std::span<const int> processors) const {
  hwloc_set_cpubind(hwloc_, make_bitmap(processors).get(), HWLOC_CPUBIND_PROCESS);
}

void Topology::bind_this_thread(const ThreadPlace& place) const {
  hwloc_set_cpubind(hwloc_, make_bitmap(place.processors).get(), HWLOC_CPUBIND_THREAD);
}

void Topology::bind_memory(std::span<std::byte> memory, const ThreadPlace& reader) const {
  if (nodes_.size() == 1) return;
  // Without HWLOC_MEMBIND_STRICT a full node spills to the others.
  hwloc_set_area_membind(hwloc_, memory.data(), memory.size(),
                         make_bitmap({&reader.memory, 1}).get(), HWLOC_MEMBIND_BIND,
                         HWLOC_MEMBIND_BYNODESET);
}

void Topology::interleave_memory(std::span<std::byte> memory,
                                 std::span<const ThreadPlace> readers) const {
  if (nodes_.size() == 1) return;
  std::vector<int> memories(readers.size());
  std::ranges::transform(readers, memories.begin(), &ThreadPlace::memory);
  hwloc_set_area_membind(hwloc_, memory.data(), memory.size(), make_bitmap(memories).get(),
                         HWLOC_MEMBIND_INTERLEAVE, HWLOC_MEMBIND_BYNODESET);
}

}  // namespace tacit
