#pragma once

// SIGINT and SIGTERM are how a server is asked to stop, so they end it with status 0.
namespace tacit {

// From here on, either signal ends the process at once.
void exit_on_stop_signal();

// From here on, the next signal is left to wait_for_stop_signal(). The one after that still ends
// the process at once.
void defer_stop_signal();

// Blocks until the deferred signal has come.
void wait_for_stop_signal();

// Whether it has.
bool stop_requested();

}  // namespace tacit
