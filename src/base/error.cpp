#include "base/error.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace tacit {

std::string errno_text() {
  return std::generic_category().message(errno);
}

void abort_on_broken_invariant(std::string_view invariant, std::source_location where) {
  fmt::print(stderr, "tacit: internal error at {}:{}: expected that {}\n", where.file_name(),
             where.line(), invariant);
  std::abort();
}

}  // namespace tacit
