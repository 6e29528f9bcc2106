#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tacit {

// Threads that take tasks in the order given, and sleep when there are none.
class WorkQueue {
 public:
  explicit WorkQueue(int threads);
  ~WorkQueue() { stop(); }
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;

  // `task` must not throw.
  void post(std::function<void()> task);

  // How many tasks have not begun.
  size_t waiting() const;

  // Waits for the tasks that have begun. The others, and any posted later, are dropped.
  void stop();

 private:
  std::function<void()> next_task();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tacit
