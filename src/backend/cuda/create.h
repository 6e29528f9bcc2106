#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/create.h"

namespace tacit::cuda {

// Why there is no GPU to run on, or nothing if there is one.
std::optional<std::string> why_unavailable();

// Uses the first visible GPU. `threads` and `isa` apply to experts that run on the CPU. Throws an
// Error if there is no GPU.
std::unique_ptr<Backend> create_backend(const BackendOptions& options);

// Of that GPU, as in sm_90.
int architecture();

}  // namespace tacit::cuda
