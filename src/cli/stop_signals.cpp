#include "cli/stop_signals.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace tacit {
namespace {

// A POSIX semaphore is one of the few things that a signal handler may use to wake a thread.
sem_t arrival;
std::atomic<bool> deferred = false;
std::atomic<bool> requested = false;

void on_stop_signal(int number) {
  if (!deferred) std::_Exit(EXIT_SUCCESS);
  if (!requested.exchange(true)) {
    sem_post(&arrival);
  } else if (number != SIGHUP) {  // one lost terminal sends two: the shell's and the system's
    std::_Exit(EXIT_SUCCESS);
  }
}

}  // namespace

void catch_unless_ignored(int number, void (*handler)(int)) {
  struct sigaction inherited{};
  sigaction(number, nullptr, &inherited);
  if (inherited.sa_handler != SIG_IGN) std::signal(number, handler);
}

void exit_on_stop_signal() {
  std::signal(SIGINT, on_stop_signal);
  std::signal(SIGTERM, on_stop_signal);
  catch_unless_ignored(SIGHUP, on_stop_signal);
}

void defer_stop_signal() {
  sem_init(&arrival, 0, 0);
  deferred = true;
  exit_on_stop_signal();
}

void wait_for_stop_signal() {
  while (sem_wait(&arrival) != 0) {
    // The handler itself can interrupt the wait.
  }
}

bool stop_requested() {
  return requested;
}

}  // namespace tacit
