#include "base/error.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/standard_error.h"

namespace tacit {

std::string errno_text() {
  return std::generic_category().message(errno);
}

void abort_on_broken_invariant(std::string_view invariant, std::source_location where) {
  write_standard_error(fmt::format("tacit: internal error at {}:{}: expected that {}\n",
                                   where.file_name(), where.line(), invariant));
  flush_standard_error();
  std::abort();
}

}  // namespace tacit
