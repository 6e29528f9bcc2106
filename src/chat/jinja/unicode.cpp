#include "chat/jinja/unicode.h"

#include <utf8proc.h>

#include <array>

namespace tacit::jinja {
namespace {

constexpr char32_t kReplacementCharacter = 0xfffd;
constexpr char32_t kCapitalIWithDot = 0x130;

utf8proc_category_t category(char32_t c) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(c));
}

// The characters whose upper case is several characters are those whose case folding is.
bool append_expansion(std::string& out, char32_t c, Case target) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count =
      utf8proc_decompose_char(c, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || is_upper(c)) return false;
  if (target == Case::kTitle && category(utf8proc_totitle(c)) == UTF8PROC_CATEGORY_LT) return false;
  for (int i = 0; i < count; ++i) {
    append_utf8(out, i == 0 || target == Case::kUpper ? utf8proc_toupper(folded[i]) : folded[i]);
  }
  return true;
}

}  // namespace

char32_t read_multibyte_character(std::string_view text, size_t& offset) {
  const size_t begin = offset++;
  while (offset < text.size() && offset - begin < 4 && is_continuation(text[offset])) ++offset;
  utf8proc_int32_t c = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[begin]), offset - begin, &c);
  return c < 0 ? kReplacementCharacter : c;
}

char32_t read_character_before(std::string_view text, size_t& offset) {
  const size_t end = offset--;
  while (offset > 0 && end - offset < 4 && is_continuation(text[offset])) --offset;
  size_t begin = offset;
  return read_character(text, begin);
}

void append_utf8(std::string& out, char32_t c) {
  if (c < 0x80) return out.push_back(static_cast<char>(c));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto count = utf8proc_encode_char(c, bytes.data());
  out.append(reinterpret_cast<const char*>(bytes.data()), count);
}

bool is_scalar_value(char32_t c) {
  return c < 0xd800 || (c >= 0xe000 && c <= 0x10ffff);
}

bool is_space(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ');
  return is_line_break(c) || category(c) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

bool is_printable(char32_t c) {
  if (c < 0x80) return c >= ' ' && c < 0x7f;
  return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_SO;
}

bool is_letter(char32_t c) {
  return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t c) {
  return category(c) == UTF8PROC_CATEGORY_ND;
}

bool is_alphanumeric(char32_t c) {
  return is_letter(c) ||
         (category(c) >= UTF8PROC_CATEGORY_ND && category(c) <= UTF8PROC_CATEGORY_NO);
}

bool is_lower(char32_t c) {
  return category(c) == UTF8PROC_CATEGORY_LL;
}

bool is_upper(char32_t c) {
  return category(c) == UTF8PROC_CATEGORY_LU;
}

bool is_cased(char32_t c) {
  return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LT;
}

void append_in_case(std::string& out, char32_t c, Case target) {
  if (target == Case::kLower) {
    if (c == kCapitalIWithDot) {
      out += "i\u0307";
    } else {
      append_utf8(out, utf8proc_tolower(c));
    }
  } else if (c < 0x80 || !append_expansion(out, c, target)) {
    append_utf8(out, target == Case::kUpper ? utf8proc_toupper(c) : utf8proc_totitle(c));
  }
}

size_t skip_spaces(std::string_view text, size_t offset) {
  for (size_t next = offset; next < text.size() && is_space(read_character(text, next));) {
    offset = next;
  }
  return offset;
}

size_t trailing_spaces(std::string_view text) {
  size_t offset = text.size();
  for (size_t next = offset; next > 0 && is_space(read_character_before(text, next));) {
    offset = next;
  }
  return offset;
}

}  // namespace tacit::jinja
