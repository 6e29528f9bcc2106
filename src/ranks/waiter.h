#pragma once

#include <chrono>

namespace tacit::ranks {

// Whether the ranks of a machine have more threads than it has processors for them.
enum class Crowding { kRoomy, kCrowded };

// Paces a loop that polls for another rank. With a processor of its own it spins at first, since
// the other is most likely microseconds away. In a crowd the other may need this very processor.
class Waiter {
 public:
  explicit Waiter(Crowding crowding) : crowding_(crowding) {}

  // Whether the wait is still short enough for pause() not to sleep.
  bool eager() const;

  // Sleeps for a small part of the time waited so far, if at all.
  void pause() const;

  void restart() { start_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;

  Crowding crowding_;
  Clock::time_point start_ = Clock::now();
};

// For a thread that cannot go on, because another is about to end the process.
[[noreturn]] void wait_for_exit();

}  // namespace tacit::ranks
