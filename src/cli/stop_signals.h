#pragma once

// SIGINT, SIGTERM and SIGHUP are how a server is asked to stop, so they end it with status 0.
namespace tacit {

// Leaves a signal alone if the process was started with it ignored, as by nohup.
void catch_unless_ignored(int number, void (*handler)(int));

// From here on, any of them ends the process at once.
void exit_on_stop_signal();

// From here on, the next signal is left to wait_for_stop_signal(). A SIGINT or SIGTERM after that
// still ends the process at once.
void defer_stop_signal();

// Blocks until the deferred signal has come.
void wait_for_stop_signal();

// Whether it has.
bool stop_requested();

}  // namespace tacit
