#pragma once

#include <cstdint>

namespace tacit {

// The memory that this process could still take without swapping, within its cgroup's limit. The
// page cache counts as free.
int64_t available_memory_bytes();

}  // namespace tacit
