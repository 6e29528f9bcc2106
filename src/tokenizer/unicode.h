#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tacit {

// One UTF-8 character, or one byte that is not a part of any.
struct Character {
  int32_t code = -1;  // negative for such a byte
  size_t size = 1;

  bool valid() const { return code >= 0; }
};

// `text` must not be empty.
Character first_character(std::string_view text);

// The longest prefix that is wholly valid UTF-8, or wholly invalid.
std::string_view leading_run(std::string_view text, bool valid);

// In bytes, by Unicode's White_Space property.
size_t leading_white_space(std::string_view text);
size_t trailing_white_space(std::string_view text);

void append_utf8(int32_t code, std::string& text);

// Normalisation form C of valid UTF-8.
std::string to_nfc(std::string_view text);

}  // namespace tacit
