#include "base/standard_error.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

namespace tacit {
namespace {

constexpr size_t kMostWaitingBytes = 1 << 20;
constexpr std::chrono::milliseconds kTerminalPatience{100};
constexpr std::chrono::milliseconds kExitPatience{1000};

bool wait_for_room(int milliseconds) {
  pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
  return poll(&stream, 1, milliseconds) == 1;
}

// Returns what is left of `text`: nothing, if the stream is broken. A pipe or a socket that has
// room takes PIPE_BUF bytes without blocking.
std::string_view write_piece(std::string_view text) {
  const std::string_view piece = text.substr(0, PIPE_BUF);
  const ssize_t count = write(STDERR_FILENO, piece.data(), piece.size());
  if (count >= 0) return text.substr(count);
  return errno == EINTR || errno == EAGAIN ? text : std::string_view();
}

// What could not be written at once. A thread of its own writes it, and ends when it is done.
class Backlog {
 public:
  void add(std::string_view text) {
    std::unique_lock lock(mutex_);
    const bool was_empty = waiting_.empty();
    // A terminal can have room for less than a line, so only the thread writes to one.
    const bool is_terminal = isatty(STDERR_FILENO) == 1;
    if (was_empty && !is_terminal) {
      while (!text.empty() && wait_for_room(0)) text = write_piece(text);
    }
    if (text.empty()) return;
    if (dropped_ > 0 || (!was_empty && bytes_ + text.size() > kMostWaitingBytes)) {
      ++dropped_;
    } else {
      push(std::string(text));
    }
    start_writer();
    // This keeps its order with standard output.
    if (was_empty && is_terminal) wait_until_empty(lock, kTerminalPatience);
  }

  void flush() {
    std::unique_lock lock(mutex_);
    wait_until_empty(lock, kExitPatience);
  }

 private:
  void push(std::string text) {
    bytes_ += text.size();
    waiting_.push_back(std::move(text));
  }

  void wait_until_empty(std::unique_lock<std::mutex>& lock, std::chrono::milliseconds patience) {
    emptied_.wait_for(lock, patience, [&] { return waiting_.empty(); });
  }

  void start_writer() {
    if (writing_process_ == getpid()) return;
    try {
      std::thread([this] { write_all(); }).detach();
      writing_process_ = getpid();
    } catch (const std::system_error&) {
      return;  // the next write tries again
    }
  }

  void write_all() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) {
      std::string_view rest = waiting_.front();
      lock.unlock();
      while (!rest.empty()) {
        if (wait_for_room(-1)) rest = write_piece(rest);
      }
      lock.lock();
      bytes_ -= waiting_.front().size();
      waiting_.pop_front();
      if (dropped_ > 0 && bytes_ < kMostWaitingBytes / 2) {
        push(fmt::format("{} lines were dropped, as the log was not being read\n",
                         std::exchange(dropped_, 0)));
      }
    }
    writing_process_ = 0;
    emptied_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable emptied_;
  std::deque<std::string> waiting_;
  size_t bytes_ = 0;
  int64_t dropped_ = 0;
  pid_t writing_process_ = 0;  // the thread does not come along into a forked one
};

// Never destroyed, since its thread may be blocked at the exit.
Backlog& backlog() {
  static Backlog& the_backlog = *new Backlog;
  return the_backlog;
}

}  // namespace

void write_standard_error(std::string_view text) {
  backlog().add(text);
}

void flush_standard_error() {
  backlog().flush();
}

}  // namespace tacit
