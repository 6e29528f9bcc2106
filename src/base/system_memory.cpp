#include "base/system_memory.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <string>

#include "base/cgroup.h"
#include "base/error.h"

namespace tacit {
namespace {

std::atomic<int64_t> claimed_bytes = INT64_MAX;

int64_t machine_available_bytes() {
  std::ifstream meminfo("/proc/meminfo");
  std::string key;
  std::string unit;
  for (int64_t kibibytes = 0; meminfo >> key >> kibibytes; std::getline(meminfo, unit)) {
    if (key == "MemAvailable:") return kibibytes * 1024;
  }
  return sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

int64_t share_bytes(int on_machine, int in_cgroup) {
  return std::min(machine_available_bytes() / on_machine,
                  read_cgroup_limits().free_memory_bytes.value_or(INT64_MAX) / in_cgroup);
}

}  // namespace

int64_t available_memory_bytes() {
  return std::min(share_bytes(1, 1), claimed_bytes.load());
}

void claim_memory_share(int on_machine, int in_cgroup) {
  claimed_bytes = share_bytes(on_machine, in_cgroup);
}

// getrusage() would also count the peak of the program that started this one.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
  }
  fail("/proc/self/status does not give the peak resident memory");
}

}  // namespace tacit
