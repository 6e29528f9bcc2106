#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <list>
#include <vector>

#include "base/error.h"

namespace tacit {
namespace {

constexpr auto kNfc = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

bool is_white_space(Character character) {
  if (!character.valid()) return false;
  if ((character.code >= '\t' && character.code <= '\r') || character.code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(character.code);
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

bool is_continuation(char byte) {
  return (static_cast<uint8_t>(byte) & 0xC0) == 0x80;
}

int combining_class(int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

std::vector<int32_t> decompose(std::string_view text) {
  std::vector<int32_t> codes;
  codes.reserve(text.size());
  while (!text.empty()) {
    const Character character = first_character(text);
    std::array<int32_t, 8> parts{};
    const auto count =
        utf8proc_decompose_char(character.code, parts.data(), parts.size(), kNfc, nullptr);
    check(count >= 0 && count <= std::ssize(parts), "a valid character has a few parts");
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.size);
  }
  return codes;
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(std::vector<int32_t>& codes) {
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::ranges::find(run + 1, codes.end(), 0, combining_class);
    if (!std::ranges::is_sorted(run, end, {}, combining_class)) {
      std::list<int32_t> marks(run, end);  // whose sort is stable
      marks.sort([](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
      std::ranges::copy(marks, run);
    }
    run = end;
  }
}

}  // namespace

Character first_character(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  if (bytes[0] < 0x80) return {bytes[0], 1};
  int32_t code = 0;
  const auto size = utf8proc_iterate(bytes, std::ssize(text), &code);
  return size > 0 ? Character{code, static_cast<size_t>(size)} : Character{};
}

std::string_view leading_run(std::string_view text, bool valid) {
  size_t size = 0;
  while (size < text.size()) {
    const Character character = first_character(text.substr(size));
    if (character.valid() != valid) break;
    size += character.size;
  }
  return text.substr(0, size);
}

size_t leading_white_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character character = first_character(text.substr(size));
    if (!is_white_space(character)) break;
    size += character.size;
  }
  return size;
}

size_t trailing_white_space(std::string_view text) {
  size_t end = text.size();
  while (end > 0) {
    size_t begin = end - 1;
    while (begin > 0 && end - begin < 4 && is_continuation(text[begin])) --begin;
    const Character character = first_character(text.substr(begin));
    if (begin + character.size != end || !is_white_space(character)) break;
    end = begin;
  }
  return text.size() - end;
}

void append_utf8(int32_t code, std::string& text) {
  std::array<char, 4> bytes{};
  text.append(bytes.data(), utf8proc_encode_char(code, reinterpret_cast<uint8_t*>(bytes.data())));
}

std::string to_nfc(std::string_view text) {
  // Nothing changes below U+0300, whose first byte is 0xCC.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0xCC; })) return std::string(text);
  std::vector<int32_t> codes = decompose(text);
  order_marks(codes);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kNfc));
  std::string normal;
  normal.reserve(text.size());
  for (const int32_t code : codes) append_utf8(code, normal);
  return normal;
}

}  // namespace tacit
