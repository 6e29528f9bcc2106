#pragma once

#include <cstdint>

namespace tacit {

// The memory that this process could still take without swapping, within its cgroup's limit. The
// page cache counts as free.
int64_t available_memory_bytes();

// From now on, that is at most this process's share of what is available at present. The counts are
// of processes that are about to load, this one included.
void claim_memory_share(int on_machine, int in_cgroup);

int64_t peak_resident_bytes();

}  // namespace tacit
