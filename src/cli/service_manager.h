#pragma once

#include <chrono>
#include <optional>
#include <string>

// Messages to systemd, or to anything else that sets NOTIFY_SOCKET. Without one they do nothing.
namespace tacit::service_manager {

void send_status(std::string status);
void send_ready();
void send_stopping();
void send_alive();

// Starting or stopping may take this much longer.
void extend_timeout(std::chrono::microseconds time);

// The longest that it waits for send_alive(), if it does.
std::optional<std::chrono::microseconds> watchdog_timeout();

// The exit status for a failure that a restart may cure. A service manager gets 75, EX_TEMPFAIL, so
// that it can tell those from the others. A shell gets 1 for all.
int restart_status();

}  // namespace tacit::service_manager
