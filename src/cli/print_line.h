#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <string>

namespace tacit {

// For a line of a report. Names come from files and processes, and must not drive the terminal.
inline void print_line(std::string line) {
  std::ranges::replace_if(line, [](uint8_t byte) { return byte < 0x20 || byte == 0x7f; }, '?');
  fmt::print("{}\n", line);
}

}  // namespace tacit
