#pragma once

#include <exception>
#include <stop_token>

// Lets long work, such as rendering a template, end when nobody waits for it any longer.
namespace tacit {

// Not an Error, so that no handler takes it for a fault of the input.
class Cancelled : public std::exception {
 public:
  const char* what() const noexcept override { return "the work was cancelled"; }
};

// While it lives, throw_if_cancelled() on this thread obeys `token`.
class Cancellable {
 public:
  explicit Cancellable(std::stop_token token);
  ~Cancellable();
  Cancellable(const Cancellable&) = delete;
  Cancellable& operator=(const Cancellable&) = delete;

 private:
  std::stop_token outer_;
};

// Long loops call this every millisecond or so.
void throw_if_cancelled();

}  // namespace tacit
