#include "backend/cuda/host_poller.h"

#include <atomic>
#include <chrono>
#include <utility>

#include "backend/device_lost.h"

namespace tacit::cuda {

HostPoller::HostPoller(std::function<void(uint32_t)> run) : run_(std::move(run)) {
  *mailbox() = {};
  thread_ = std::jthread([this](const std::stop_token& stop) { poll(stop); });
}

void HostPoller::alert() {
  const std::scoped_lock lock(mutex_);
  is_alerted_ = true;
  alerted_.notify_one();
}

void HostPoller::report_failure() const {
  if (std::atomic_ref(mailbox()->gave_up) == 0) return;
  throw DeviceLost("the GPU has given up waiting for the experts on the CPU");
}

void HostPoller::poll(const std::stop_token& stop) {
  using std::chrono::microseconds;
  constexpr microseconds kSpinning{5'000};      // longer than the gap between two layers
  constexpr microseconds kWatchful{2'000'000};  // and than that after a prompt's last layer
  constexpr microseconds kWatchfulSleep{100};
  constexpr microseconds kIdleSleep{50'000};

  const std::atomic_ref posted(mailbox()->job);
  auto last_sign = std::chrono::steady_clock::now() - kWatchful;
  while (!stop.stop_requested()) {
    if (const uint32_t job = posted.load(std::memory_order_acquire)) {
      run_(job);
      posted.store(0, std::memory_order_release);
      last_sign = std::chrono::steady_clock::now();
    }
    const auto idle = std::chrono::steady_clock::now() - last_sign;
    if (idle < kSpinning) {
      std::this_thread::yield();
      continue;
    }
    std::unique_lock lock(mutex_);
    if (alerted_.wait_for(lock, stop, idle < kWatchful ? kWatchfulSleep : kIdleSleep,
                          [&] { return std::exchange(is_alerted_, false); })) {
      last_sign = std::chrono::steady_clock::now() - kSpinning;
    }
  }
}

}  // namespace tacit::cuda
