#include "cli/monitor.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "base/log.h"
#include "base/mapping_watch.h"
#include "base/phase.h"
#include "cli/service_manager.h"

namespace tacit {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kInterval = std::chrono::seconds(1);

// How long loading may go without advancing.
constexpr milliseconds kLoadingPatience = std::chrono::minutes(5);

// Calls `tick` at once, and then at intervals.
std::jthread repeat(milliseconds interval, std::function<void()> tick) {
  return std::jthread([interval, tick = std::move(tick)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    do {
      tick();
    } while (!never.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); }));
  });
}

std::string describe(const Phase& phase) {
  if (!phase.progress) return phase.name;
  return fmt::format("{}: {:.0f}%", phase.name, 100 * *phase.progress);
}

}  // namespace

std::jthread monitor_loading() {
  return repeat(kInterval, [reported = Phase()]() mutable {
    const Phase phase = current_phase();
    if (std::exchange(reported, phase) == phase) return;
    service_manager::send_status(describe(phase));
    service_manager::extend_timeout(kLoadingPatience);
  });
}

std::jthread monitor_serving(VitalSigns signs) {
  const std::optional watchdog = service_manager::watchdog_timeout();
  const milliseconds interval =
      watchdog ? std::min(kInterval, std::chrono::ceil<milliseconds>(*watchdog / 4)) : kInterval;
  return repeat(interval, [signs = std::move(signs), interval, feeds = watchdog.has_value(),
                           was_stalled = false, reported = std::string()]() mutable {
    die_if_mapping_changed();
    const bool stalled = signs.is_stalled();
    if (stalled && !was_stalled) {
      log::error("a step has outlasted --step-timeout; /health fails until it ends");
    }
    if (!stalled && was_stalled) log::info("the slow step has ended");
    was_stalled = stalled;

    const std::string status = stalled ? "stalled in a step of the engine" : signs.status();
    if (std::exchange(reported, status) != status) service_manager::send_status(status);
    if (feeds && !stalled && signs.is_responsive(interval)) service_manager::send_alive();
  });
}

}  // namespace tacit
