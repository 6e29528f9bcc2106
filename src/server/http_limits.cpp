#include "server/http_limits.h"

#include <sys/resource.h>

#include <algorithm>

#include "base/system_memory.h"

namespace tacit {

int64_t HttpLimits::memory_bytes_or_default() const {
  if (memory_bytes > 0) return memory_bytes;
  constexpr int64_t kBodies = 16;
  constexpr int64_t kPartsOfMemory = 64;
  rlimit address_space{.rlim_cur = RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &address_space);
  const int64_t usable = std::min<rlim_t>(available_memory_bytes(), address_space.rlim_cur);
  const int64_t body = std::clamp(body_bytes, HttpLimits().body_bytes, INT64_MAX / 2 / kBodies);
  return std::max(kBodies * body, usable / kPartsOfMemory);
}

}  // namespace tacit
