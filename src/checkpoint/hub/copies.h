#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/hub/name.h"

namespace tacit {

// How files that the cache has already are compared with the hub's hashes.
enum class CacheCheck {
  kQuick,  // large ones only by their size
  kFull,
};

bool passes_check(const std::filesystem::path& path, const Blob& blob, CacheCheck check);

struct CachedCopy {
  std::string commit;
  std::filesystem::path path;  // what to open
};

struct CopySearch {
  std::optional<CachedCopy> copy;
  std::string why_none;
};

// Looks for a snapshot that has all of `part`, undamaged. `upstream`, if given, helps to judge the
// snapshots that have no listing of their own.
CopySearch find_copy(const RepositoryCache& cache, const HubName& name, ModelPart part,
                     CacheCheck check, const HubListing* upstream = nullptr);

}  // namespace tacit
