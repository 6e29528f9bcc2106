#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Characters as Python classifies and converts them. In malformed UTF-8, a character is a byte with
// the continuation bytes that follow it.
namespace tacit::jinja {

inline bool is_continuation(char byte) {
  return (byte & 0xc0) == 0x80;
}

char32_t read_multibyte_character(std::string_view text, size_t& offset);

// The character that starts at `offset`, which moves past it.
inline char32_t read_character(std::string_view text, size_t& offset) {
  const auto byte = static_cast<unsigned char>(text[offset]);
  if (byte >= 0x80) return read_multibyte_character(text, offset);
  ++offset;
  return byte;
}

// The character that ends at `offset`, which moves to its start.
char32_t read_character_before(std::string_view text, size_t& offset);

void append_utf8(std::string& out, char32_t c);

// Whether UTF-8 can hold the code point.
bool is_scalar_value(char32_t c);

bool is_space(char32_t c);
bool is_line_break(char32_t c);
bool is_printable(char32_t c);
bool is_letter(char32_t c);
bool is_digit(char32_t c);
bool is_alphanumeric(char32_t c);
bool is_lower(char32_t c);
bool is_upper(char32_t c);
bool is_cased(char32_t c);

enum class Case { kLower, kUpper, kTitle };

// One character may become several: the upper case of ß is SS.
void append_in_case(std::string& out, char32_t c, Case target);

// The offset of the first character from `offset` on that is not white space.
size_t skip_spaces(std::string_view text, size_t offset);

// The offset at which the white space that ends `text` starts.
size_t trailing_spaces(std::string_view text);

}  // namespace tacit::jinja
