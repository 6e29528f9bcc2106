#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/function_ref.h"
#include "base/topology.h"

namespace tacit {

// Persistent threads that share loops with the thread that calls them.
//
// A loop's units are claimed in ranges that shrink towards the end, so threads finish together. A
// loop ends when its units are done, not when every thread has turned up: a thread that the system
// has put aside holds nobody up unless it holds a range. Idle threads spin briefly, then sleep.
//
// One thread at a time may run loops, and loops do not nest. If a body throws, the loop still runs
// to its end and then throws the first exception.
class ThreadTeam {
 public:
  // `threads` counts the caller. 0 means the topology's default.
  explicit ThreadTeam(int threads, std::shared_ptr<const Topology> topology = Topology::system());
  ~ThreadTeam();
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;

  int size() const { return static_cast<int>(places_.size()); }
  int nodes() const { return static_cast<int>(queues_.size()); }
  int node_of(int thread) const { return places_[thread].node; }

  // Asks for untouched memory to be placed on a node.
  void bind_memory(std::span<std::byte> memory, int node) const;

  // The same for memory that every thread reads, which the team's nodes then take turns to hold.
  void interleave_memory(std::span<std::byte> memory) const {
    topology_->interleave_memory(memory, places_);
  }

  // Moves the calling thread to the place kept for it. Threads that it starts later inherit that.
  void bind_caller();

  // Calls body(range, thread) on ranges that cover [0, units), of `grain` units or more where it
  // can. `thread` is below size(), and is for picking scratch.
  void for_ranges(int64_t units, FunctionRef<void(Range, int)> body, int64_t grain = 1);

  // Calls body(node, range, thread) on ranges that cover [0, units(node)) for each node. Threads
  // take their own node's units, and help other nodes only when those have run out.
  void for_node_ranges(FunctionRef<int64_t(int)> units, FunctionRef<void(int, Range, int)> body,
                       int64_t grain = 1);

  // The loops that threads have shared since the last call. Each costs a barrier, and leaves idle
  // any threads beyond its units.
  struct LoopCounts {
    int64_t loops = 0;
    int64_t fewest_units = INT64_MAX;
  };
  LoopCounts take_counts() { return std::exchange(counts_, {}); }

 private:
  struct alignas(64) Queue {
    // The loop's number, above the count of its units not yet claimed.
    std::atomic<uint64_t> unclaimed{0};
    int64_t units = 0;
    int64_t threads = 0;
  };

  void serve(int thread);
  uint32_t await_loop_after(uint32_t seen);
  void drain(int node, int thread);
  void stop();

  std::shared_ptr<const Topology> topology_;
  std::vector<ThreadPlace> places_;
  std::vector<Queue> queues_;
  std::vector<std::thread> workers_;
  std::thread::id bound_caller_;
  LoopCounts counts_;

  alignas(64) std::atomic<uint32_t> loop_{0};
  std::atomic<int64_t> grain_{1};
  std::atomic<bool> stopping_{false};
  const FunctionRef<void(int, Range, int)>* body_ = nullptr;

  alignas(64) std::atomic<int64_t> unfinished_{0};
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

}  // namespace tacit
