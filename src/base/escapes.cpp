#include "base/escapes.h"

#include <algorithm>
#include <charconv>

namespace tacit {

bool has_control_character(std::string_view text) {
  return std::ranges::any_of(text, is_control_character);
}

std::string percent_decode(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    uint8_t byte = 0;
    const char* digits = text.data() + at + 1;
    const bool is_escape = text[at] == '%' && at + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    plain += is_escape ? static_cast<char>(byte) : text[at];
    if (is_escape) at += 2;
  }
  return plain;
}

}  // namespace tacit
