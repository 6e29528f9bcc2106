#pragma once

#include <cstdint>
#include <exception>

// Tells quick work from slow by counting it, so that a busy machine makes no difference. A unit is
// some tens of nanoseconds: a step of a template, or a byte that is tokenised.
namespace tacit {

// Not an Error, so that no handler takes it for a fault of the input.
class TooMuchWork : public std::exception {
 public:
  const char* what() const noexcept override { return "the work is past its limit"; }
};

// While it lives, this thread may spend only `units`.
class WorkLimit {
 public:
  explicit WorkLimit(int64_t units);
  ~WorkLimit();
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;

 private:
  int64_t outer_;
};

// Throws TooMuchWork, or Cancelled if nobody waits for the work any longer.
void count_work(int64_t units);

}  // namespace tacit
