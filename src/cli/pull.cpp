#include <fmt/core.h>

#include "checkpoint/hub/hub.h"
#include "cli/commands.h"

namespace tacit {

void run_pull(const PullOptions& options) {
  HubSettings settings = HubSettings::from_environment();
  settings.connections = options.connections;
  fmt::print("{}\n", pull_model(options.model, settings).native());
}

}  // namespace tacit
