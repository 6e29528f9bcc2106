#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

struct hwloc_topology;

namespace tacit {

// Where one thread of a team runs.
struct ThreadPlace {
  int node = 0;                 // counts the NUMA nodes in use, from 0
  int memory = 0;               // the system's number for that node
  std::vector<int> processors;  // the system's numbers for those it may run on
};

// The cores and NUMA nodes that the process may use.
class Topology {
 public:
  using Core = std::vector<int>;  // its processors
  struct Node {
    int memory = 0;  // the system's number for it
    std::vector<Core> cores;
  };

  // This machine, within the affinity mask and cgroup that the process had when first asked.
  static std::shared_ptr<const Topology> system();

  // The same, as they are now.
  static std::shared_ptr<const Topology> current();

  // A machine described in hwloc's synthetic notation, such as "node:2 core:32 pu:2". Binding to it
  // does nothing. `processor_quota` stands for a cgroup's.
  static std::shared_ptr<const Topology> synthetic(const std::string& description,
                                                   std::optional<double> processor_quota = {});

  Topology(hwloc_topology* loaded, std::optional<double> processor_quota);
  ~Topology();
  Topology(const Topology&) = delete;
  Topology& operator=(const Topology&) = delete;

  std::span<const Node> nodes() const { return nodes_; }
  std::optional<double> processor_quota() const { return processor_quota_; }

  // One for each physical core, or fewer under a quota of processor time.
  int default_threads() const;

  // Spreads threads over the nodes in proportion to their cores. When there is one for every core,
  // each is pinned to its own. Otherwise they keep to their node but may move within it, since
  // other programs have the remaining cores.
  std::vector<ThreadPlace> place_threads(int threads) const;

  // These are hints: they do nothing where the system does not allow them.
  void bind_this_process(std::span<const int> processors) const;
  void bind_this_thread(const ThreadPlace& place) const;
  void bind_memory(std::span<std::byte> memory, const ThreadPlace& reader) const;
  void interleave_memory(std::span<std::byte> memory, std::span<const ThreadPlace> readers) const;

 private:
  int core_count() const;

  hwloc_topology* hwloc_;
  std::optional<double> processor_quota_;
  std::vector<Node> nodes_;  // those that have cores
};

}  // namespace tacit
