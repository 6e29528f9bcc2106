#include "ranks/waiter.h"

#include <algorithm>
#include <thread>

namespace tacit::ranks {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::nanoseconds kSpinning = 2ms;
constexpr std::chrono::nanoseconds kYielding = 200us;

// A sleeper notices the end of its wait late, by at most this part of it.
constexpr int kNapsInWait = 32;
constexpr std::chrono::nanoseconds kLongestNap = 2ms;

}  // namespace

bool Waiter::eager() const {
  return Clock::now() - start_ < (crowding_ == Crowding::kRoomy ? kSpinning : kYielding);
}

void Waiter::pause() const {
  if (!eager()) {
    std::this_thread::sleep_for(std::min((Clock::now() - start_) / kNapsInWait, kLongestNap));
  } else if (crowding_ == Crowding::kCrowded) {
    std::this_thread::yield();
  }
}

void wait_for_exit() {
  while (true) std::this_thread::sleep_for(1h);
}

}  // namespace tacit::ranks
