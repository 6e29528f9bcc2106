#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

// Work that has been enqueued and not yet run: what streams and graphs are made of. Nothing runs
// until the host waits, and then no more than the wait needs, apart from a random choice of other
// queues that run as far ahead as they can. Callers hold the runtime's lock.
namespace tacit::emulator {

class Grid;
struct Kernel;
struct Queue;

// The moment when a queue has finished `count` items.
struct Mark {
  std::shared_ptr<Queue> queue;
  int64_t count = 0;
};

// A function to call, a mark to wait for, or a kernel to run.
struct Work {
  std::function<void()> run;
  Mark after;
  std::shared_ptr<const Kernel> kernel;
  std::shared_ptr<Grid> begun;  // once the kernel has
};

struct Queue {
  std::deque<Work> pending;
  int64_t finished = 0;
};

Mark end_of(const std::shared_ptr<Queue>& queue);

// For a queue that really runs, as opposed to one that is being recorded.
void submit(const std::shared_ptr<Queue>& queue, Work work);

// Queues that never run themselves, and that wait only for each other.
class Recording {
 public:
  explicit Recording(std::vector<std::shared_ptr<Queue>> queues) : queues_(std::move(queues)) {}
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  // Submits a copy of it all, as if that were one item of `queue`.
  void submit_to(const std::shared_ptr<Queue>& queue) const;

 private:
  std::vector<std::shared_ptr<Queue>> queues_;
};

bool is_reached(const Mark& mark);
void run_until(const Mark& mark);
void run_everything();

}  // namespace tacit::emulator
