#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

namespace tacit {

// Whose a cached prefix, a remembered reply or a stored response is. Nothing that is kept for one
// scope serves another, since even the length of a hit tells what was asked. The default is that of
// a server without keys.
struct CacheScope {
  // A part of this scope that `name`, an API key or a salt, cannot be told from.
  CacheScope narrowed(std::string_view name) const;

  auto operator<=>(const CacheScope&) const = default;

  std::array<uint8_t, 32> digest{};
  // Whether all of the server's clients can use it: there is at most one key, and no salt.
  bool is_everyones = true;
};

}  // namespace tacit
