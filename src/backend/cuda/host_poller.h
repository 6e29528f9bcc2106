#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>

#include "backend/cuda/kernels/hand_over.h"
#include "backend/cuda/memory.h"

namespace tacit::cuda {

// A thread that runs the jobs which kernels post to a mailbox. That takes a few microseconds each
// way, where a graph's host node takes tens. It spins while jobs come, and then looks ever more
// seldom.
class HostPoller {
 public:
  // `run` must not throw.
  explicit HostPoller(std::function<void(uint32_t job)> run);

  Mailbox* mailbox() const { return memory_.data<Mailbox>(); }

  // Says that jobs are likely to come soon. Any thread may call it.
  void alert();

  // Throws a DeviceLost if a kernel has given up waiting.
  void report_failure() const;

 private:
  void poll(const std::stop_token& stop);

  std::function<void(uint32_t)> run_;
  Memory memory_{sizeof(Mailbox), Place::kPinned};
  std::mutex mutex_;
  std::condition_variable_any alerted_;
  bool is_alerted_ = false;
  std::jthread thread_;
};

}  // namespace tacit::cuda
