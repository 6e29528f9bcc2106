#pragma once

#include <string_view>

namespace tacit {

// As JSON defines it.
constexpr std::string_view kWhiteSpace = " \t\r\n";

inline bool is_blank(std::string_view text) {
  return text.find_first_not_of(kWhiteSpace) == std::string_view::npos;
}

inline std::string_view trimmed(std::string_view text) {
  if (is_blank(text)) return {};
  text.remove_prefix(text.find_first_not_of(kWhiteSpace));
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

}  // namespace tacit
