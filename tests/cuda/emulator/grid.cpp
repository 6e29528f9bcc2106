#include "cuda/emulator/grid.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "cuda/emulator/device.h"
#include "cuda/emulator/fiber.h"
#include "cuda/emulator/memory.h"

namespace tacit::emulator {

constinit Running running;

namespace {

constexpr int64_t kStackBytes = 256 << 10;
constexpr int64_t kMostSharedBytes = 256 << 10;
constexpr int64_t kMostCopyBytes = 16;

struct AsyncCopy {
  void* shared;
  const void* global;  // null for zeros
  size_t bytes;
  int64_t group;
};

struct Warp;

struct Thread {
  Fiber fiber;
  Thread* next = nullptr;  // in its warp's ring
  Thread* previous = nullptr;
  Warp* warp = nullptr;
  Lane* lane = nullptr;
  uint3 index{};
  uint32_t lane_index = 0;
  size_t weight_loads = 0;
  int64_t committed_groups = 0;
  std::vector<AsyncCopy> copies;  // that have not landed, oldest first
};

// The threads that wait at one barrier or collective.
struct Meeting {
  int arrived = 0;
  Site site;
};

// Its live threads form a ring, and each passes control to the next when it must wait. So when a
// thread's turn comes, what it was waiting for has happened, or else never will.
struct Warp {
  std::array<Lane, kWarpLanes> lanes;
  Thread* first = nullptr;  // where the ring resumes after a barrier
  int live = 0;
  int at_barrier = 0;
  Meeting meeting;
  Collective collective = nullptr;
  std::vector<std::array<const void*, kWarpLanes>> weight_loads;  // [instruction][lane]
};

std::string describe(Site site) {
  return fmt::format("{}:{}", site.file_name(), site.line());
}

void join(Meeting& meeting, Site site) {
  if (meeting.arrived++ == 0) meeting.site = site;
  if (site.line() != meeting.site.line() || site.column() != meeting.site.column()) {
    fault(fmt::format("threads diverge: some wait at {}, and this one at {}",
                      describe(meeting.site), describe(site))
              .c_str());
  }
}

uint3 coordinates(uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

Multiprocessor* active = nullptr;

}  // namespace

// Runs one kernel at a time, and one block at a time.
class Multiprocessor {
 public:
  Multiprocessor();

  // Both run until a thread pauses, or no block is left.
  void begin(Launch& launch);
  void go_on();

  // Null while it is idle.
  Launch* launch() const { return launch_; }
  bool is_paused() const { return paused_.has_value(); }
  void release() { launch_ = nullptr; }

  // For the thread that is running.
  Thread& current() { return *current_; }
  void meet_warp(Collective collective, Site site);
  bool meet_block(bool predicate, Site site);
  void count_weight_load(const void* address, int64_t bytes);
  void pause();

 private:
  [[noreturn]] void serve_kernels();
  [[noreturn]] void serve_blocks();
  void enter(Fiber& fiber);
  void arrange_threads();
  void run_blocks();
  void run_block();
  void exit_thread();
  void pass_on();
  void resume(Fiber& from, Thread& thread);

  std::deque<Thread> threads_;  // as many as a block has needed
  std::vector<Warp> warps_{kMostBlockThreads / kWarpLanes};
  std::span<std::byte> shared_ = map_guarded(kMostSharedBytes);
  Fiber host_;
  Fiber scheduler_;

  Launch* launch_ = nullptr;
  std::optional<Running> paused_;

  std::vector<Thread*> lane_order_;  // shuffled within each warp
  std::vector<Warp*> warp_order_;
  Thread* current_ = nullptr;
  Meeting barrier_;
  bool any_so_far_ = false;
  bool any_ = false;  // of the last barrier's predicates
};

Multiprocessor::Multiprocessor() {
  scheduler_.prepare(map_guarded(kStackBytes), [] { active->serve_kernels(); });
}

void Multiprocessor::begin(Launch& launch) {
  launch_ = &launch;
  enter(scheduler_);
}

void Multiprocessor::pause() {
  paused_ = running;
  current_->fiber.switch_to(host_);
}

void Multiprocessor::go_on() {
  if (!paused_) return;
  running = *std::exchange(paused_, std::nullopt);
  enter(current_->fiber);
}

void Multiprocessor::enter(Fiber& fiber) {
  set_device_memory_open(true);
  active = this;
  host_.switch_to(fiber);
  active = nullptr;
}

void Multiprocessor::serve_kernels() {
  while (true) {
    arrange_threads();
    run_blocks();
    scheduler_.switch_to(host_);
  }
}

void Multiprocessor::serve_blocks() {
  while (true) {
    launch_->kernel.thread();
    exit_thread();
  }
}

void Multiprocessor::arrange_threads() {
  const dim3 size = launch_->kernel.block;
  const int64_t count = int64_t{size.x} * size.y * size.z;
  for (int64_t i = std::ssize(threads_); i < count; ++i) {
    Thread& thread = threads_.emplace_back();
    thread.warp = &warps_[i / kWarpLanes];
    thread.lane_index = i % kWarpLanes;
    thread.lane = &thread.warp->lanes[thread.lane_index];
    // Stacks end at different offsets, or their tops would all contend for the same cache sets.
    thread.fiber.prepare(map_guarded(kStackBytes).first(kStackBytes - i % 64 * 320),
                         [] { active->serve_blocks(); });
  }
  lane_order_.clear();
  for (int64_t i = 0; i < count; ++i) {
    lane_order_.emplace_back(&threads_[i])->index = coordinates(i, size);
  }
}

void Multiprocessor::run_blocks() {
  const dim3 grid = launch_->kernel.grid;
  running.block_size = launch_->kernel.block;
  running.grid_size = grid;
  const int64_t padded = round_up(static_cast<int64_t>(launch_->kernel.shared_bytes), 16);
  running.shared = shared_.last(padded).first(launch_->kernel.shared_bytes);
  forbid(shared_);
  permit(running.shared);

  for (std::vector<uint64_t>& left = launch_->blocks_left; !left.empty();) {
    running.block = coordinates(left.back(), grid);
    left.pop_back();
    run_block();
    launch_->record.multiplying_blocks += running.tile_products > 0 ? 1 : 0;
  }
}

void Multiprocessor::run_block() {
  running.tile_products = 0;
  std::ranges::fill(running.shared, kPoison);

  warp_order_.clear();
  for (std::span rest(lane_order_); !rest.empty();) {
    const std::span ring = rest.first(std::min<size_t>(rest.size(), kWarpLanes));
    rest = rest.subspan(ring.size());
    std::ranges::shuffle(ring, random_order());
    Warp& warp = *warp_order_.emplace_back(ring[0]->warp);
    warp.first = ring[0];
    warp.weight_loads.clear();
    warp.live = static_cast<int>(ring.size());
    for (size_t i = 0; i < kWarpLanes; ++i) warp.lanes[i].exited = i >= ring.size();
    Thread* previous = ring.back();
    for (Thread* thread : ring) {
      previous->next = thread;
      thread->previous = std::exchange(previous, thread);
    }
  }

  while (!warp_order_.empty()) {
    std::ranges::shuffle(warp_order_, random_order());
    for (Warp* warp : warp_order_) {
      warp->at_barrier = 0;
      resume(scheduler_, *warp->first);
    }
    std::erase_if(warp_order_, [](const Warp* warp) { return warp->live == 0; });
    barrier_ = {};
    any_ = std::exchange(any_so_far_, false);
  }
}

void Multiprocessor::resume(Fiber& from, Thread& thread) {
  current_ = &thread;
  running.thread = thread.index;
  running.lane_index = thread.lane_index;
  running.lane = thread.lane;
  from.switch_to(thread.fiber);
}

// For a thread that has just exited, or arrived where it must wait.
void Multiprocessor::pass_on() {
  Thread& thread = *current_;
  Warp& warp = *thread.warp;
  if (warp.meeting.arrived + warp.at_barrier < warp.live) return resume(thread.fiber, *thread.next);
  if (warp.meeting.arrived == 0) {
    warp.first = thread.next;
    return thread.fiber.switch_to(scheduler_);
  }
  if (warp.at_barrier > 0) {
    fault(fmt::format(
              "deadlock: some lanes wait for their warp at {}, and others for the block at {}",
              describe(warp.meeting.site), describe(barrier_.site))
              .c_str());
  }
  warp.collective(warp.lanes);
  warp.meeting.arrived = 0;
  if (thread.lane->exited) resume(thread.fiber, *thread.next);
}

void Multiprocessor::meet_warp(Collective collective, Site site) {
  Warp& warp = *current_->warp;
  if (warp.meeting.arrived > 0 && warp.collective != collective) fault("lanes diverge");
  warp.collective = collective;
  join(warp.meeting, site);
  pass_on();
}

bool Multiprocessor::meet_block(bool predicate, Site site) {
  join(barrier_, site);
  any_so_far_ = any_so_far_ || predicate;
  ++current_->warp->at_barrier;
  pass_on();
  return any_;
}

void Multiprocessor::count_weight_load(const void* address, int64_t bytes) {
  Thread& thread = *current_;
  auto& instructions = thread.warp->weight_loads;
  if (thread.weight_loads == instructions.size()) instructions.emplace_back();
  auto& addresses = instructions[thread.weight_loads++];
  if (std::ranges::find(addresses, address) == addresses.end())
    launch_->record.weight_bytes += bytes;
  addresses[thread.lane_index] = address;
}

void Multiprocessor::exit_thread() {
  Thread& thread = *current_;
  thread.copies.clear();
  thread.weight_loads = 0;
  thread.lane->exited = true;
  --thread.warp->live;
  thread.previous->next = thread.next;
  thread.next->previous = thread.previous;
  pass_on();
}

std::minstd_rand& random_order() {
  static std::minstd_rand random = [] {
    const char* seed = std::getenv("TACIT_EMULATOR_SEED");
    return std::minstd_rand(seed == nullptr ? 1 : std::strtoul(seed, nullptr, 10));
  }();
  return random;
}

Grid::Grid(const Kernel& kernel) : launch_{kernel} {
  std::vector<uint64_t>& blocks = launch_.blocks_left;
  blocks.resize(uint64_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, random_order());
  launch_.record = {kernel.name, std::ssize(blocks)};
  start_multiprocessor();
}

void Grid::start_multiprocessor() {
  static std::deque<Multiprocessor> all;
  const auto idle = std::ranges::find(all, nullptr, &Multiprocessor::launch);
  multiprocessors_.emplace_back(idle == all.end() ? &all.emplace_back() : &*idle)->begin(launch_);
}

bool Grid::allows_next() const {
  return launch_.allows_next;
}

KernelRun Grid::finish() {
  launch_.earlier_kernels_finished = true;
  while (true) {
    for (Multiprocessor* multiprocessor : multiprocessors_) multiprocessor->go_on();
    if (std::ranges::none_of(multiprocessors_, &Multiprocessor::is_paused)) break;
    if (!launch_.blocks_left.empty() &&
        std::ssize(multiprocessors_) < launch_.kernel.most_running_blocks) {
      start_multiprocessor();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
  for (Multiprocessor* multiprocessor : multiprocessors_) multiprocessor->release();
  if (launch_.kernel.starts_early && !launch_.waited) {
    fault(fmt::format("no block of {} waited for earlier kernels", launch_.kernel.name).c_str());
  }
  return launch_.record;
}

std::string whereabouts() {
  if (active == nullptr) return "host code";
  const auto text = [](auto at) { return fmt::format("({}, {}, {})", at.x, at.y, at.z); };
  return fmt::format("the kernel of {}, block {} of {}, thread {} of {}",
                     active->launch()->kernel.name, text(running.block), text(running.grid_size),
                     text(running.thread), text(running.block_size));
}

void fault(const char* what) {
  std::fprintf(stderr, "emulated GPU: %s\n  in %s\n", what, whereabouts().c_str());
  std::abort();
}

void meet_warp(Collective collective, Site site, unsigned mask) {
  if (mask != ~0U) fault("only collectives of a whole warp are emulated");
  active->meet_warp(collective, site);
}

bool meet_block(bool predicate, Site site) {
  return active->meet_block(predicate, site);
}

void count_weight_load(const void* address, int64_t bytes) {
  active->count_weight_load(address, bytes);
}

void count_prefetch() {
  ++active->launch()->record.prefetches;
}

void allow_next_kernel() {
  active->launch()->allows_next = true;
}

void wait_for_earlier_kernels() {
  active->launch()->waited = true;
  if (!active->launch()->earlier_kernels_finished) active->pause();
}

void pause_spinning() {
  if (!active->launch()->earlier_kernels_finished)
    fault("a spin before the wait for earlier kernels");
  active->pause();
}

void store_for_peer(uint4* address, uint4 value) {
  constexpr unsigned kWordsForEachDelay = 4096;
  const auto words = std::bit_cast<std::array<uint32_t, 4>>(value);
  const size_t first = random_order()();
  for (size_t i = first; i < first + words.size(); ++i) {
    reinterpret_cast<volatile uint32_t*>(address)[i % 4] = words[i % 4];
    if (random_order()() % kWordsForEachDelay == 0) pause_spinning();
  }
  active->launch()->record.peer_bytes += sizeof value;
}

void require_shared_row(const void* address, size_t bytes) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(running.shared.data());
  if (offset >= running.shared.size() || offset + bytes > running.shared.size()) {
    fault("an address is outside shared memory");
  }
  if (offset % bytes != 0) fault("an address in shared memory is misaligned");
}

// Until the wait, the data may or may not have landed, so no read of it can be right.
void start_copy(void* shared, const void* global, bool present, size_t bytes) {
  require_shared_row(shared, bytes);
  if (reinterpret_cast<uintptr_t>(global) % bytes != 0) fault("a copy's source is misaligned");
  if (present && !in_arena(global)) fault("a copy's source is not in global memory");
  std::fill_n(static_cast<std::byte*>(shared), bytes, kPoison);
  Thread& thread = active->current();
  thread.copies.push_back({shared, present ? global : nullptr, bytes, thread.committed_groups});
}

void commit_copies() {
  ++active->current().committed_groups;
}

void wait_for_copies(int pending_groups) {
  static constexpr std::array<std::byte, kMostCopyBytes> kZeros{};
  Thread& thread = active->current();
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending_groups;
       ++copy) {
    std::memcpy(copy->shared, copy->global == nullptr ? kZeros.data() : copy->global, copy->bytes);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace tacit::emulator
