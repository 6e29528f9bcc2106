#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "backend/create.h"

namespace tacit {

// A back end that reads no matrix and computes nothing, for asking what a model would need. Its
// ops return at once, so a Profiler over it counts a step's work. Rows are routed evenly at random,
// and where ranks hold whole experts, this one gets the busiest rank's share.
//
// With `gpu_bytes`, it stands for a card with that much memory.
std::unique_ptr<Backend> create_dry_backend(const BackendOptions& options,
                                            std::optional<int64_t> gpu_bytes = std::nullopt);

// One that passes its steps and ops on to `ops`, which must outlive it.
std::unique_ptr<Backend> create_dry_backend_over(Ops& ops, const BackendOptions& options);

}  // namespace tacit
