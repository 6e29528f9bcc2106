#include "cli/chat/tty.h"

#include <fcntl.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <thread>

#include "cli/stop_signals.h"

namespace tacit::terminal {
namespace {

constexpr std::string_view kMarkPastes = "\033[?2004h";
constexpr std::string_view kPlainAgain = "\033[?2004l\033[0m";
constexpr std::array kEndingSignals = {SIGTERM, SIGHUP, SIGQUIT};
constexpr int kFatal = -1;
constexpr unsigned kOutputPatienceSeconds = 2;
constexpr std::chrono::seconds kTimeToSave{10};

std::atomic<int> ending = 0;  // a signal's number, or kFatal
std::atomic<bool> interrupted = false;
std::atomic<bool> resized = false;
std::atomic<bool> resumed = false;
std::array<int, 2> wake_pipe = {-1, -1};  // a signal may come to any thread

std::atomic<bool> is_raw = false;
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

// A write that nobody reads starts again after this handler, and then succeeds.
void give_up_output(int /*signal*/) {
  const int saved_errno = errno;
  const int nowhere = open("/dev/null", O_WRONLY);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, stream);
  errno = saved_errno;
}

void begin_ending(int cause) {
  if (int none = 0; !ending.compare_exchange_strong(none, cause)) return;
  const int saved_errno = errno;
  alarm(kOutputPatienceSeconds);
  put(wake_pipe[1], "!");
  errno = saved_errno;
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
  if (interrupted.exchange(false) || is_ending()) throw Interrupted();
}

EndingDelay::EndingDelay()
    : on_fatal_([](std::string_view /*cause*/) {
        begin_ending(kFatal);
        std::this_thread::sleep_for(kTimeToSave);  // the chat's thread exits sooner, if it can
        if (is_raw) restore_modes();
      }) {
  std::signal(SIGALRM, give_up_output);
  for (const int number : kEndingSignals) catch_unless_ignored(number, begin_ending);
}

EndingDelay::~EndingDelay() {
  for (const int number : kEndingSignals) catch_unless_ignored(number, SIG_DFL);
  if (ending > 0) raise(ending);
  if (is_ending()) std::_Exit(EXIT_FAILURE);
}

bool is_ending() {
  return ending != 0;
}

RawMode::RawMode(std::FILE* screen) {
  if (tcgetattr(STDIN_FILENO, &original_modes) != 0) fail("the terminal: {}", errno_text());
  screen_descriptor = isatty(fileno(screen)) == 1 ? fileno(screen) : -1;
  is_raw = true;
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
  is_raw = false;
  for (const int number : {SIGINT, SIGTSTP}) std::signal(number, SIG_DFL);
}

Wake wait_for_input() {
  std::array<pollfd, 2> sources = {{{STDIN_FILENO, POLLIN, 0}, {wake_pipe[0], POLLIN, 0}}};
  while (true) {
    if (is_ending()) return Wake::kEnd;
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
