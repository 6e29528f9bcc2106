#pragma once

#include <string>

#include "cli/flags/command.h"

namespace tacit {

// A required MODEL that is never taken for a path, and --revision.
void add_hub_model(const Command& command, std::string& model);

}  // namespace tacit
