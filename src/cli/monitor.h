#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>

// Threads that keep the service manager informed, for as long as the returned object lives.
namespace tacit {

// Reports the phase, and extends the start time-out whenever that has advanced.
std::jthread monitor_loading();

// What is asked of a server that is running, about once a second.
struct VitalSigns {
  std::function<bool()> is_stalled;
  std::function<bool(std::chrono::milliseconds patience)> is_responsive;
  std::function<std::string()> status;
};

// Reports the status, and feeds the watchdog only while the signs are good. Logs a stall.
std::jthread monitor_serving(VitalSigns signs);

}  // namespace tacit
