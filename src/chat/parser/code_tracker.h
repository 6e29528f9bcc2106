#pragma once

#include <cstddef>

namespace tacit {

// Follows Markdown far enough to know whether the next thing is quoted as code.
class CodeTracker {
 public:
  enum class Quoting {
    kNone,
    kSpan,  // after backticks, which quote only if they are closed
    kFence,
  };

  void push(char c);

  // For something other than a backtick or a tilde.
  Quoting quoting() const;

  bool follows_backtick() const { return run_ > 0 && run_character_ == '`'; }

 private:
  static constexpr size_t kShortestFence = 3;

  void end_run();
  void end_line();

  Quoting quoting_ = Quoting::kNone;
  char opener_ = 0;
  size_t opener_length_ = 0;
  bool opener_starts_line_ = false;
  bool may_open_fence_ = false;  // at the end of this line
  bool may_close_fence_ = false;

  char run_character_ = 0;
  size_t run_ = 0;
  bool line_is_blank_ = true;  // before the run
  bool escaped_ = false;
};

}  // namespace tacit
