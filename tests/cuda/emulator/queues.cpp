#include "cuda/emulator/queues.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "cuda/emulator/context.h"
#include "cuda/emulator/grid.h"
#include "cuda/emulator/memory.h"

namespace tacit::emulator {
namespace {

// Those that have work pending.
std::vector<std::shared_ptr<Queue>>& busy_queues() {
  static std::vector<std::shared_ptr<Queue>> queues;
  return queues;
}

// A block of each kernel that may start early does, so that it sees what the first has not written.
void run_first_kernel(std::deque<Work>& pending) {
  constexpr size_t kMostAtOnce = 4;
  for (size_t i = 0; i < std::min(pending.size(), kMostAtOnce); ++i) {
    Work& work = pending[i];
    if (i > 0 && !(work.kernel && work.kernel->starts_early)) break;
    if (!work.begun) work.begun = std::make_shared<Grid>(*work.kernel);
    if (!work.begun->allows_next()) break;
  }
  activity().kernels.push_back(pending.front().begun->finish());
}

}  // namespace

Mark end_of(const std::shared_ptr<Queue>& queue) {
  return {queue, queue->finished + std::ssize(queue->pending)};
}

void submit(const std::shared_ptr<Queue>& queue, Work work) {
  if (queue->pending.empty()) busy_queues().push_back(queue);
  queue->pending.push_back(std::move(work));
}

// The queues' marks keep each other alive.
Recording::~Recording() {
  for (const auto& queue : queues_) queue->pending.clear();
}

void Recording::submit_to(const std::shared_ptr<Queue>& queue) const {
  std::map<const Queue*, std::shared_ptr<Queue>> copies;
  for (const auto& recorded : queues_) copies[recorded.get()] = std::make_shared<Queue>();
  const Mark start = end_of(queue);
  for (const auto& recorded : queues_) {
    const std::shared_ptr<Queue>& copy = copies[recorded.get()];
    submit(copy, {.after = start});
    for (Work work : recorded->pending) {
      if (work.after.queue) work.after = {copies.at(work.after.queue.get()), work.after.count + 1};
      submit(copy, std::move(work));
    }
    submit(queue, {.after = end_of(copy)});
  }
}

bool is_reached(const Mark& mark) {
  return !mark.queue || mark.queue->finished >= mark.count;
}

void run_until(const Mark& mark) {
  // The first queue that can go on does, so this order decides which lead and which lag.
  std::vector<std::shared_ptr<Queue>>& queues = busy_queues();
  std::ranges::shuffle(queues, random_order());
  while (!is_reached(mark)) {
    const auto ready = std::ranges::find_if(
        queues, [](const auto& queue) { return is_reached(queue->pending.front().after); });
    check(ready != queues.end(), "some queue can go on");
    Queue& queue = **ready;
    if (queue.pending.front().run) queue.pending.front().run();
    if (queue.pending.front().kernel) run_first_kernel(queue.pending);
    queue.pending.pop_front();
    ++queue.finished;
    if (queue.pending.empty()) queues.erase(ready);
  }
  set_device_memory_open(false);
}

void run_everything() {
  while (!busy_queues().empty()) run_until(end_of(busy_queues().front()));
}

}  // namespace tacit::emulator
