#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

// Log lines go to standard error. Control characters are escaped, so that text from a file or a
// request cannot forge a line or drive the terminal.
namespace tacit::log {

enum class Level { kInfo, kWarning, kError };

void write(Level level, std::string_view message);

// For one of several processes that share a log: from now on, lines below `least` are dropped, and
// the others begin with the speaker's name, if there is one.
void speak_as(std::string_view speaker, Level least);

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tacit::log
