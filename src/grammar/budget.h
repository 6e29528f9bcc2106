#pragma once

#include <cstdint>
#include <string_view>

#include "base/cancellation.h"
#include "base/error.h"

namespace tacit::grammar {

constexpr int32_t kUnbounded = INT32_MAX;

// Bounds the time, memory and stack that a request's grammar can take. It counts steps rather than
// seconds, so that a grammar is accepted or refused whatever the machine and its load. A step takes
// some tens of nanoseconds, and keeps about 16 bytes at most.
class Budget {
 public:
  // `complaint` is the message of the Error for overspending, and must outlive this.
  Budget(int64_t steps, std::string_view complaint) : left_(steps), complaint_(complaint) {}

  void spend(int64_t steps) {
    left_ -= steps;
    if (left_ < 0) fail("{}", complaint_);
    if (left_ / kStepsBetweenChecks != (left_ + steps) / kStepsBetweenChecks) throw_if_cancelled();
  }

  int64_t left() const { return left_; }

  // One level of a recursion.
  class Level {
   public:
    explicit Level(Budget& budget) : budget_(budget) {
      if (budget.depth_ == kMaxDepth) fail("it is nested more than {} levels deep", kMaxDepth);
      budget.spend(1);
      ++budget.depth_;
    }
    ~Level() { --budget_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    Budget& budget_;
  };

 private:
  static constexpr int kMaxDepth = 200;
  static constexpr int64_t kStepsBetweenChecks = 1 << 15;

  int64_t left_;
  std::string_view complaint_;
  int depth_ = 0;
};

}  // namespace tacit::grammar
