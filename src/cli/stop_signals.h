#pragma once

// SIGINT and SIGTERM are how a server is asked to stop, so they end it with status 0.
namespace tacit {

// From here on, either signal ends the process at once.
void exit_on_stop_signal();

// Blocks until either signal comes. The one after that ends the process at once.
void wait_for_stop_signal();

}  // namespace tacit
