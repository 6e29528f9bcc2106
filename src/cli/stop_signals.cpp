#include "cli/stop_signals.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace tacit {
namespace {

// A POSIX semaphore is one of the few things that a signal handler may use to wake a thread.
sem_t stop_requested;
std::atomic<bool> someone_waits = false;

void on_stop_signal(int /*signal*/) {
  if (!someone_waits.exchange(false)) std::_Exit(EXIT_SUCCESS);
  sem_post(&stop_requested);
}

}  // namespace

void exit_on_stop_signal() {
  std::signal(SIGINT, on_stop_signal);
  std::signal(SIGTERM, on_stop_signal);
}

void wait_for_stop_signal() {
  sem_init(&stop_requested, 0, 0);
  someone_waits = true;
  exit_on_stop_signal();
  while (sem_wait(&stop_requested) != 0) {
    // The handler itself can interrupt the wait.
  }
}

}  // namespace tacit
