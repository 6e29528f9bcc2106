#include "ranks/waiter.h"

#include <algorithm>
#include <thread>

namespace tacit::ranks {
namespace {

using namespace std::chrono_literals;

// How long a wait spins, and until when it only yields the processor.
struct Pace {
  std::chrono::nanoseconds spinning;
  std::chrono::nanoseconds awake;
};

// Ranks come to a collective milliseconds apart, and a core that has gone idle is slow to return.
Pace pace_in(Crowding crowding) {
  return crowding == Crowding::kRoomy ? Pace{2ms, 25ms} : Pace{0ms, 200us};
}

// A sleeper notices the end of its wait late, by at most this part of it.
constexpr int kNapsInWait = 32;
constexpr std::chrono::nanoseconds kLongestNap = 2ms;

}  // namespace

bool Waiter::eager() const {
  return Clock::now() - start_ < pace_in(crowding_).awake;
}

void Waiter::pause() const {
  const std::chrono::nanoseconds waited = Clock::now() - start_;
  const Pace pace = pace_in(crowding_);
  if (waited >= pace.awake) {
    std::this_thread::sleep_for(std::min(waited / kNapsInWait, kLongestNap));
  } else if (waited >= pace.spinning) {
    std::this_thread::yield();
  }
}

void wait_for_exit() {
  while (true) std::this_thread::sleep_for(1h);
}

}  // namespace tacit::ranks
