#include "cli/service_manager.h"

#include <sysexits.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace tacit::service_manager {
namespace {

void send(const std::string& assignment) {
  sd_notify(/*unset_environment=*/0, assignment.c_str());
}

}  // namespace

void send_status(std::string status) {
  // It can hold a file's name, and a new line would start another assignment.
  std::ranges::replace_if(status, [](uint8_t byte) { return byte < ' '; }, ' ');
  send("STATUS=" + status);
}

void send_ready() {
  send("READY=1");
}

void send_stopping() {
  send("STOPPING=1");
}

void send_alive() {
  send("WATCHDOG=1");
}

void extend_timeout(std::chrono::microseconds time) {
  send("EXTEND_TIMEOUT_USEC=" + std::to_string(time.count()));
}

std::optional<std::chrono::microseconds> watchdog_timeout() {
  uint64_t microseconds = 0;
  if (sd_watchdog_enabled(/*unset_environment=*/0, &microseconds) <= 0) return std::nullopt;
  return std::chrono::microseconds(microseconds);
}

int restart_status() {
  return std::getenv("NOTIFY_SOCKET") != nullptr ? EX_TEMPFAIL : EXIT_FAILURE;
}

}  // namespace tacit::service_manager
