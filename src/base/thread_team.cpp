#include "base/thread_team.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace tacit {
namespace {

constexpr int kCountBits = 40;
constexpr uint64_t kCountMask = (uint64_t{1} << kCountBits) - 1;

// About 20 microseconds: the gap between two ops. After that a waiter lets other threads run.
constexpr int kSpinsBeforeYield = 1000;

// Longer than the gap between two steps, in which the engine samples.
constexpr std::chrono::milliseconds kIdleBeforeSleep{3};

void pause_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

template <class Condition>
bool spin_until(Condition condition) {
  for (int spin = 0; spin < kSpinsBeforeYield; ++spin) {
    if (condition()) return true;
    pause_processor();
  }
  return false;
}

}  // namespace

ThreadTeam::ThreadTeam(int threads, std::shared_ptr<const Topology> topology)
    : topology_(std::move(topology)),
      places_(topology_->place_threads(threads > 0 ? threads : topology_->default_threads())),
      queues_(places_.back().node + 1) {
  for (const ThreadPlace& place : places_) ++queues_[place.node].threads;
  try {
    for (int thread = 1; thread < size(); ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", size(), error.what());
  }
}

ThreadTeam::~ThreadTeam() {
  stop();
}

void ThreadTeam::stop() {
  stopping_ = true;
  ++loop_;
  loop_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadTeam::bind_caller() {
  if (std::exchange(bound_caller_, std::this_thread::get_id()) != std::this_thread::get_id()) {
    topology_->bind_this_thread(places_[0]);
  }
}

void ThreadTeam::bind_memory(std::span<std::byte> memory, int node) const {
  topology_->bind_memory(memory, *std::ranges::find(places_, node, &ThreadPlace::node));
}

void ThreadTeam::for_ranges(int64_t units, FunctionRef<void(Range, int)> body, int64_t grain) {
  if (units <= grain || size() == 1) {
    if (units > 0) body({0, units}, 0);
    return;
  }
  for_node_ranges([&](int node) { return even_part(units, node, nodes()).size(); },
                  [&](int node, Range range, int thread) {
                    const int64_t first = even_part(units, node, nodes()).begin;
                    body({first + range.begin, first + range.end}, thread);
                  },
                  grain);
}

void ThreadTeam::for_node_ranges(FunctionRef<int64_t(int)> units,
                                 FunctionRef<void(int, Range, int)> body, int64_t grain) {
  int64_t total = 0;
  for (int node = 0; node < nodes(); ++node) total += queues_[node].units = units(node);
  counts_ = {counts_.loops + 1, std::min(counts_.fewest_units, total)};
  body_ = &body;
  grain_.store(grain, std::memory_order_relaxed);
  unfinished_.store(total, std::memory_order_relaxed);
  const uint64_t loop = loop_.load(std::memory_order_relaxed) + 1;
  for (Queue& queue : queues_) {
    queue.unclaimed.store(loop << kCountBits | queue.units, std::memory_order_release);
  }
  ++loop_;
  loop_.notify_all();

  for (int node = 0; node < nodes(); ++node) drain(node, 0);
  const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
  if (!spin_until(finished)) {
    while (!finished()) std::this_thread::yield();
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadTeam::serve(int thread) {
  topology_->bind_this_thread(places_[thread]);
  for (uint32_t loop = await_loop_after(0); !stopping_; loop = await_loop_after(loop)) {
    for (int hop = 0; hop < nodes(); ++hop) drain((node_of(thread) + hop) % nodes(), thread);
  }
}

uint32_t ThreadTeam::await_loop_after(uint32_t seen) {
  const auto started = [&] { return loop_.load(std::memory_order_acquire) != seen; };
  if (!spin_until(started)) {
    const auto deadline = std::chrono::steady_clock::now() + kIdleBeforeSleep;
    while (!started() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    loop_.wait(seen);
  }
  return loop_.load(std::memory_order_acquire);
}

void ThreadTeam::drain(int node, int thread) {
  Queue& queue = queues_[node];
  uint64_t state = queue.unclaimed.load(std::memory_order_acquire);
  while (const auto left = static_cast<int64_t>(state & kCountMask)) {
    const int64_t share = size() == 1 ? left : left / (2 * queue.threads);
    const int64_t taken = std::min(left, std::max(share, grain_.load(std::memory_order_relaxed)));
    if (!queue.unclaimed.compare_exchange_weak(state, state - taken, std::memory_order_acquire)) {
      continue;
    }
    // The loop cannot end before this range does, so its fields are safe to read from here on.
    const int64_t first = queue.units - left;
    try {
      (*body_)(node, {first, first + taken}, thread);
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
    unfinished_.fetch_sub(taken, std::memory_order_release);
    state = queue.unclaimed.load(std::memory_order_acquire);
  }
}

}  // namespace tacit
