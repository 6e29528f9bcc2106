#include "base/progress.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "base/escapes.h"
#include "base/log.h"
#include "base/phase.h"
#include "base/standard_error.h"

namespace tacit {
namespace {

constexpr std::chrono::milliseconds kTerminalInterval{200};
constexpr std::chrono::milliseconds kLogInterval{5000};

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

// Replaces the cursor's line. Wrapping is off meanwhile, as a wrapped line could not be replaced.
void redraw(std::string line) {
  std::ranges::replace_if(line, is_control_character, '?');
  write_standard_error("\x1b[?7l\r" + line + "\x1b[K\r\x1b[?7h");
}

double fraction(int64_t done, int64_t total) {
  return std::clamp(static_cast<double>(done) / std::max<int64_t>(total, 1), 0.0, 1.0);
}

}  // namespace

std::string format_duration(double seconds) {
  if (seconds < 90) return fmt::format("{:.0f} s", seconds);
  if (seconds < 90 * 60) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"kB", "MB", "GB", "TB"};
  double value = static_cast<double>(bytes) / 1000;
  size_t unit = 0;
  for (; value >= 999.95 && unit + 1 < kUnits.size(); ++unit) value /= 1000;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

Progress::Progress(std::string label, int64_t total_bytes)
    : label_(std::move(label)), total_(total_bytes), on_terminal_(can_redraw()) {
  show_job({label_, 0.0});
}

Progress::~Progress() {
  clear_job();
  if (on_terminal_ && last_shown_ != start_) write_standard_error("\r\x1b[K");
}

void Progress::advance(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  done_ += bytes;
  advanced_ += bytes;
  show_job({label_, fraction(done_, total_)});
  const Clock::time_point now = Clock::now();
  if (now - last_shown_ < (on_terminal_ ? kTerminalInterval : kLogInterval)) return;
  last_shown_ = now;
  if (on_terminal_) {
    redraw(describe(now));
  } else {
    log::info("{}", describe(now));
  }
}

void Progress::skip(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  done_ += bytes;
}

std::string Progress::describe(Clock::time_point now) const {
  const double rate = advanced_ / std::chrono::duration<double>(now - start_).count();
  std::string line = fmt::format("{}: {:.0f}% of {}, {}/s", label_, 100 * fraction(done_, total_),
                                 format_bytes(total_), format_bytes(static_cast<int64_t>(rate)));
  if (rate > 0 && done_ < total_) line += ", " + format_duration((total_ - done_) / rate) + " left";
  return line;
}

}  // namespace tacit
