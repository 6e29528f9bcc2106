#include "cli/chat/text_encoding.h"

#include <iconv.h>

#include <algorithm>

#include "base/error.h"
#include "tokenizer/unicode.h"

namespace tacit::terminal {
namespace {

std::string from_utf16(std::string bytes) {
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) fail("this system cannot read UTF-16");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) fail("it is damaged UTF-16, at byte {}", bytes.size() - in_left + 1);
  text.resize(text.size() - out_left);
  return text;
}

std::string with_unix_line_breaks(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  char previous = '\0';
  for (const char c : text) {
    if (c != '\n' || previous != '\r') result += c == '\r' ? '\n' : c;
    previous = c;
  }
  return result;
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  constexpr std::string_view kByteOrderMark = "\ufeff";
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  std::string text = with_unix_line_breaks(is_utf16 ? from_utf16(std::string(bytes)) : bytes);
  const size_t valid = text.empty() ? 0 : std::min(leading_run(text, true).size(), text.find('\0'));
  if (valid < text.size()) {
    fail("line {} is not UTF-8 text; save it as UTF-8",
         1 + std::count(text.begin(), text.begin() + valid, '\n'));
  }
  return text;
}

}  // namespace tacit::terminal
