#include "chat/parser/code_tracker.h"

#include <utility>

#include "chat/white_space.h"

namespace tacit {

void CodeTracker::push(char c) {
  if (c != run_character_) end_run();
  const bool is_escaped = std::exchange(escaped_, false);
  if ((c == '`' || c == '~') && !is_escaped) {
    run_character_ = c;
    ++run_;
  } else if (c == '\n') {
    end_line();
  } else if (is_blank({&c, 1})) {
    // Within a line, backticks that a sentence follows are only mentioned.
    may_open_fence_ = may_open_fence_ && opener_starts_line_;
  } else {
    escaped_ = c == '\\' && !is_escaped && quoting_ == Quoting::kNone;
    line_is_blank_ = line_is_blank_ && c == '>';  // a block quotation may hold a fence
    may_close_fence_ = false;
  }
}

CodeTracker::Quoting CodeTracker::quoting() const {
  CodeTracker next = *this;
  next.end_run();
  return next.may_close_fence_ ? Quoting::kNone : next.quoting_;
}

void CodeTracker::end_run() {
  const size_t length = std::exchange(run_, 0);
  if (length == 0) return;
  const bool starts_line = std::exchange(line_is_blank_, false);
  const bool is_long = length >= kShortestFence;
  if (quoting_ == Quoting::kFence) {
    may_close_fence_ = starts_line && run_character_ == opener_ && length >= opener_length_;
  } else if (quoting_ == Quoting::kSpan && run_character_ == '`' && length == opener_length_) {
    quoting_ = Quoting::kNone;
    may_open_fence_ = false;
  } else if ((starts_line && is_long) || (quoting_ == Quoting::kNone && run_character_ == '`')) {
    quoting_ = run_character_ == '`' ? Quoting::kSpan : Quoting::kFence;
    opener_ = run_character_;
    opener_length_ = length;
    opener_starts_line_ = starts_line;
    may_open_fence_ = is_long;
  }
}

void CodeTracker::end_line() {
  const bool ends_span = quoting_ == Quoting::kSpan && line_is_blank_;
  if (may_open_fence_) quoting_ = Quoting::kFence;
  if (may_close_fence_ || ends_span) quoting_ = Quoting::kNone;
  may_open_fence_ = false;
  may_close_fence_ = false;
  line_is_blank_ = true;
}

}  // namespace tacit
