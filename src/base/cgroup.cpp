#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace tacit {
namespace {

namespace fs = std::filesystem;

// The numbers that a file starts with. A missing file has none, and neither has "max".
std::vector<int64_t> read_numbers(const fs::path& file) {
  std::ifstream stream(file);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; stream >> number;) numbers.push_back(number);
  return numbers;
}

int64_t page_cache_bytes(const fs::path& group, const std::string& key_prefix) {
  std::ifstream stream(group / "memory.stat");
  int64_t bytes = 0;
  std::string key;
  for (int64_t value = 0; stream >> key >> value;) {
    if (key == key_prefix + "active_file" || key == key_prefix + "inactive_file") bytes += value;
  }
  return bytes;
}

template <class T>
void tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

void apply_group(const fs::path& group, bool version2, CgroupLimits& limits) {
  const auto most = read_numbers(group / (version2 ? "memory.max" : "memory.limit_in_bytes"));
  const auto used = read_numbers(group / (version2 ? "memory.current" : "memory.usage_in_bytes"));
  if (!most.empty() && !used.empty()) {
    const int64_t cached = page_cache_bytes(group, version2 ? "" : "total_");
    const int64_t held = std::clamp<int64_t>(used[0] - cached, 0, most[0]);
    tighten(limits.free_memory_bytes, most[0] - held);
  }

  const auto quota = read_numbers(group / (version2 ? "cpu.max" : "cpu.cfs_quota_us"));
  const auto period = version2 ? quota : read_numbers(group / "cpu.cfs_period_us");
  if (!quota.empty() && quota[0] > 0 && !period.empty() && period.back() > 0) {
    tighten(limits.processors, static_cast<double>(quota[0]) / static_cast<double>(period.back()));
  }
}

}  // namespace

CgroupLimits read_cgroup_limits(const fs::path& root) {
  CgroupLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line reads hierarchy:controllers:path. Version 2 names no controllers.
  std::string hierarchy;
  std::string controllers;
  std::string path;
  while (std::getline(memberships, hierarchy, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    // Every ancestor's limit binds too. In a container only the topmost folder may exist.
    fs::path group = root / "sys/fs/cgroup" / controllers;
    apply_group(group, controllers.empty(), limits);
    for (const fs::path& name : fs::path(path).relative_path()) {
      group /= name;
      apply_group(group, controllers.empty(), limits);
    }
  }
  return limits;
}

}  // namespace tacit
