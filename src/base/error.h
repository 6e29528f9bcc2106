#pragma once

#include <fmt/core.h>

#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace tacit {

// A failure whose cause lies outside the program: a file, a request, the network. The message is
// written for the user and names that cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

// Describes the current errno.
std::string errno_text();

[[noreturn]] void abort_on_broken_invariant(std::string_view invariant, std::source_location where);

// Aborts unless `holds`. For the program's own mistakes only: input must never be able to cause it.
inline void check(bool holds, std::string_view invariant,
                  std::source_location where = std::source_location::current()) {
  if (!holds) abort_on_broken_invariant(invariant, where);
}

}  // namespace tacit
