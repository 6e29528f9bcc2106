#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tacit {

// Of ASCII's, which break a line or a header, or drive a terminal.
constexpr bool is_control_character(uint8_t byte) {
  return byte < ' ' || byte == 0x7f;
}

bool has_control_character(std::string_view text);

// Undoes the escapes of a URL, such as "%2F". A "%" without two hexadecimal digits stays.
std::string percent_decode(std::string_view text);

}  // namespace tacit
