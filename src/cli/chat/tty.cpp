#include "cli/chat/tty.h"

#include <fcntl.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>

namespace tacit::terminal {
namespace {

constexpr std::string_view kMarkPastes = "\033[?2004h";
constexpr std::string_view kPlainAgain = "\033[?2004l\033[0m";
constexpr std::array kEndingSignals = {SIGTERM, SIGHUP, SIGQUIT};

std::atomic<bool> interrupted = false;
std::atomic<bool> resized = false;
std::atomic<bool> resumed = false;
std::array<int, 2> wake_pipe = {-1, -1};  // a signal may come to any thread

termios original_modes;
int screen_descriptor = -1;

void put(int descriptor, std::string_view text) {
  [[maybe_unused]] const ssize_t count = write(descriptor, text.data(), text.size());
}

void restore_modes() {
  tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
  put(screen_descriptor, kPlainAgain);
}

void suspend() {
  termios modes{};
  tcgetattr(STDIN_FILENO, &modes);
  restore_modes();
  raise(SIGSTOP);
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  put(screen_descriptor, kMarkPastes);
}

void on_signal(int number) {
  const int saved_errno = errno;
  if (number == SIGTSTP) suspend();
  (number == SIGINT ? interrupted : number == SIGWINCH ? resized : resumed) = true;
  put(wake_pipe[1], "!");
  errno = saved_errno;
}

void on_ending_signal(int number) {
  restore_modes();
  std::signal(number, SIG_DFL);
  raise(number);
}

}  // namespace

void catch_interrupts() {
  if (pipe2(wake_pipe.data(), O_CLOEXEC | O_NONBLOCK) != 0) fail("pipe: {}", errno_text());
  std::signal(SIGINT, on_signal);
}

void clear_interrupt() {
  interrupted = false;
}

void throw_if_interrupted() {
  if (interrupted.exchange(false)) throw Interrupted();
}

RawMode::RawMode(std::FILE* screen)
    : on_fatal_([](std::string_view /*cause*/) { restore_modes(); }) {
  if (tcgetattr(STDIN_FILENO, &original_modes) != 0) fail("the terminal: {}", errno_text());
  screen_descriptor = isatty(fileno(screen)) == 1 ? fileno(screen) : -1;
  for (const int number : kEndingSignals) std::signal(number, on_ending_signal);
  std::signal(SIGWINCH, on_signal);
  std::signal(SIGTSTP, on_signal);

  termios modes = original_modes;
  modes.c_lflag &= ~(ECHO | ICANON);
  modes.c_iflag &= ~(ICRNL | INLCR);
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  put(screen_descriptor, kMarkPastes);
}

RawMode::~RawMode() {
  restore_modes();
  for (const int number : kEndingSignals) std::signal(number, SIG_DFL);
  for (const int number : {SIGINT, SIGTSTP}) std::signal(number, SIG_DFL);
}

Wake wait_for_input() {
  std::array<pollfd, 2> sources = {{{STDIN_FILENO, POLLIN, 0}, {wake_pipe[0], POLLIN, 0}}};
  while (true) {
    if (interrupted.exchange(false)) return Wake::kInterrupt;
    if (resized.exchange(false)) return Wake::kResize;
    if (resumed.exchange(false)) return Wake::kResume;
    if (poll(sources.data(), sources.size(), -1) < 0) continue;
    if (sources[1].revents == 0) return Wake::kInput;
    std::array<char, 64> drained{};
    [[maybe_unused]] const ssize_t count = read(wake_pipe[0], drained.data(), drained.size());
  }
}

}  // namespace tacit::terminal
