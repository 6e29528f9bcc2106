#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"

namespace tacit::test {

// Runs a few requests without drafts, with the MTP layer's drafts chosen on the host, and with them
// in chained steps. The back ends must be deterministic.
void expect_chains_change_nothing(const std::function<std::unique_ptr<Backend>()>& create);

}  // namespace tacit::test
