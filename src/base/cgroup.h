#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tacit {

// What the process's control groups, of version 1 or 2, leave it. An empty field has no limit.
struct CgroupLimits {
  std::optional<int64_t> free_memory_bytes;  // the page cache counts as free
  std::optional<double> processors;          // a quota of processor time
};

// `root` is the folder that holds proc/ and sys/.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

}  // namespace tacit
