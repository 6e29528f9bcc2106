#pragma once

// The layer below boost::context::fiber. That class can tell AddressSanitizer about its switches
// only by using ucontext, which makes a system call for each.
#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <span>

#include "cuda/emulator/sanitizer.h"

namespace tacit::emulator {

class Fiber {
 public:
  // Stands for whichever stack first switches away from it.
  Fiber() = default;

  // Will run `entry` on `stack`. It must never return.
  void prepare(std::span<std::byte> stack, void (*entry)()) {
    stack_ = stack;
    entry_ = entry;
    context_ = boost::context::detail::make_fcontext(stack.data() + stack.size(), stack.size(),
                                                     [](Transfer from) { arrive(from)->entry_(); });
  }

  void switch_to(Fiber& next) {
    if (&next == this) return;
    next_ = &next;
    leave_stack(&sanitizer_state_, next.stack_);
    arrive(boost::context::detail::jump_fcontext(next.context_, this));
  }

 private:
  using Transfer = boost::context::detail::transfer_t;

  static Fiber* arrive(Transfer from) {
    auto* left = static_cast<Fiber*>(from.data);
    left->context_ = from.fctx;
    enter_stack(left->next_->sanitizer_state_, left->stack_);
    return left->next_;
  }

  boost::context::detail::fcontext_t context_ = nullptr;
  Fiber* next_ = nullptr;
  void* sanitizer_state_ = nullptr;
  std::span<const std::byte> stack_;
  void (*entry_)() = nullptr;
};

}  // namespace tacit::emulator
