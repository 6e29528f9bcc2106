#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "checkpoint/hub/settings.h"

namespace tacit {

struct HubFile {
  int64_t size = 0;
  std::string etag;  // the SHA-256 of a large file, git's SHA-1 of a small one; not yet checked
};

// A repository's main branch, pinned so that all of its files belong together.
struct HubListing {
  std::string commit;
  std::map<std::string, HubFile> files;  // by a path that stays inside the repository
};

HubListing list_repository(const HubSettings& settings, const std::string& repository);

// Whether `text` is lower-case hexadecimal of the length of a SHA-1 or a SHA-256.
bool is_hash(std::string_view text);

}  // namespace tacit
