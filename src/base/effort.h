#pragma once

#include <cstdint>
#include <exception>

// Tells quick work from slow by counting it, so that a busy machine makes no difference. A unit is
// some tens of nanoseconds: a step of a template, or a byte that is tokenised.
namespace tacit {

// Not an Error, so that no handler takes it for a fault of the input.
class TooMuchEffort : public std::exception {
 public:
  const char* what() const noexcept override { return "the work is past its limit"; }
};

// While it lives, this thread may spend only `units`.
class EffortLimit {
 public:
  explicit EffortLimit(int64_t units);
  ~EffortLimit();
  EffortLimit(const EffortLimit&) = delete;
  EffortLimit& operator=(const EffortLimit&) = delete;

 private:
  int64_t outer_;
};

// Throws TooMuchEffort, or Cancelled if nobody waits for the work any longer.
void spend_effort(int64_t units);

}  // namespace tacit
