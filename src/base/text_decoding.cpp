#include <iconv.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"

namespace tacit {
namespace {

// Converts as much as is valid, and returns whether that was all.
bool convert_to_utf8(std::string& bytes, const char* encoding, std::string& text) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) fail("this system cannot read {}", encoding);
  text.resize(bytes.size() + bytes.size() / 2);
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  return in_left == 0;
}

void unify_line_ends(std::string& text) {
  size_t size = std::min(text.find('\r'), text.size());
  char previous = '\0';
  for (const char c : std::string_view(text).substr(size)) {
    if (c != '\n' || previous != '\r') text[size++] = c == '\r' ? '\n' : c;
    previous = c;
  }
  text.resize(size);
}

// iconv lets through NUL, which no text has, and codes above U+10FFFF.
size_t find_non_text(std::string_view utf8) {
  for (size_t i = 0; i < utf8.size(); ++i) {
    const auto byte = static_cast<uint8_t>(utf8[i]);
    if (byte == 0 || (byte >= 0xf4 && utf8.substr(i, 2) >= "\xf4\x90")) return i;
  }
  return utf8.size();
}

}  // namespace

std::string decode_text(std::string bytes, std::string_view source) {
  constexpr std::string_view kByteOrderMark = "\ufeff";
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string text;
  const bool is_whole = convert_to_utf8(bytes, is_utf16 ? "UTF-16" : "UTF-8", text);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  unify_line_ends(text);
  if (const size_t end = find_non_text(text); !is_whole || end < text.size()) {
    fail("{}: line {} is {}; save it as UTF-8", source,
         1 + std::ranges::count(std::string_view(text).substr(0, end), '\n'),
         is_utf16 ? "damaged UTF-16" : "not UTF-8 text");
  }
  return text;
}

}  // namespace tacit
