#include "base/cache_scope.h"

#include <openssl/sha.h>

#include <string>

namespace tacit {

CacheScope CacheScope::narrowed(std::string_view name) const {
  std::string bytes(digest.begin(), digest.end());
  bytes += name;
  CacheScope part{.is_everyones = false};
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), part.digest.data());
  return part;
}

}  // namespace tacit
