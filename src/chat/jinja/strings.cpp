#include "chat/jinja/strings.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "base/error.h"

namespace tacit::jinja {
namespace {

// A text's parts are found from one end or the other by the same code. Offsets count from that end.
class Scanner {
 public:
  Scanner(const Text& text, Side start) : text_(text), reversed_(start == Side::kRight) {}

  size_t size() const { return text_.size(); }

  Text between(size_t begin, size_t end) const {
    return reversed_ ? text_.between(size() - end, size() - begin) : text_.between(begin, end);
  }

  // Moves past the characters that satisfy `matches`.
  template <class Predicate>
  size_t skip(size_t offset, Predicate matches) const {
    const std::string_view bytes = text_.view();
    while (offset < size()) {
      Budget::spend();
      size_t next = reversed_ ? size() - offset : offset;
      if (!matches(reversed_ ? read_character_before(bytes, next) : read_character(bytes, next))) {
        break;
      }
      offset = reversed_ ? size() - next : next;
    }
    return offset;
  }

 private:
  const Text& text_;
  bool reversed_;
};

std::string reversed_bytes(std::string_view text) {
  Budget::spend_on_bytes(text.size());
  return {text.rbegin(), text.rend()};
}

List split_on_spaces(const Scanner& scanner, int64_t limit) {
  List parts;
  for (size_t begin = scanner.skip(0, is_space); begin < scanner.size();) {
    const size_t end = parts.size() == limit
                           ? scanner.size()
                           : scanner.skip(begin, [](char32_t c) { return !is_space(c); });
    parts.push_back(scanner.between(begin, end));
    begin = scanner.skip(end, is_space);
  }
  return parts;
}

// `bytes` and `separator` run in the scanner's direction.
List split_on(const Scanner& scanner, std::string_view bytes, std::string_view separator,
              int64_t limit) {
  if (separator.empty()) fail("the separator is empty");
  List parts;
  size_t begin = 0;
  while (parts.size() != limit) {
    const size_t end = find(bytes, separator, begin);
    if (end == std::string_view::npos) break;
    parts.push_back(scanner.between(begin, end));
    begin = end + separator.size();
  }
  parts.push_back(scanner.between(begin, bytes.size()));
  return parts;
}

bool ends_word(std::string_view text, size_t offset) {
  size_t before = offset;
  if (before == 0 || !is_cased(read_character_before(text, before))) return false;
  read_character(text, offset);
  return offset == text.size() || !is_cased(read_character(text, offset));
}

// `choose` gives the case of each character in turn.
template <class Choose>
Text change_case(const Text& text, Choose choose) {
  return text.map_characters([&](std::string& out, char32_t c, size_t offset) {
    const Case target = choose(c);
    const bool final_sigma = c == U'Σ' && target == Case::kLower && ends_word(text.view(), offset);
    append_in_case(out, final_sigma ? U'ς' : c, target);
  });
}

bool is_only_in_case(const Text& text, bool (*in_case)(char32_t)) {
  bool any = false;
  const size_t end = Scanner(text, Side::kLeft).skip(0, [&](char32_t c) {
    any = any || in_case(c);
    return in_case(c) || !is_cased(c);
  });
  return any && end == text.size();
}

}  // namespace

size_t find(std::string_view text, std::string_view needle, size_t from) {
  if (needle.empty()) return from;
  // Unlike string_view::find, memmem takes linear time whatever the needle.
  const void* match = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  const size_t offset =
      match ? static_cast<const char*>(match) - text.data() : std::string_view::npos;
  Budget::spend_on_bytes((match ? offset + needle.size() : text.size()) - from);
  return offset;
}

size_t find_last(std::string_view text, std::string_view needle) {
  const size_t offset = find(reversed_bytes(text), reversed_bytes(needle));
  return offset == std::string_view::npos ? std::string_view::npos
                                          : text.size() - offset - needle.size();
}

Text strip(const Text& text, const Value& characters, Side side) {
  if (side == Side::kBoth) {
    return strip(strip(text, characters, Side::kLeft), characters, Side::kRight);
  }
  const Scanner scanner(text, side);
  if (characters.is<None>()) return scanner.between(scanner.skip(0, is_space), text.size());
  const std::string_view set = characters.text().view();
  const auto in_set = [&](char32_t c) {
    std::string bytes;
    append_utf8(bytes, c);
    return find(set, bytes) != std::string_view::npos;
  };
  return scanner.between(scanner.skip(0, in_set), text.size());
}

List split(const Text& text, const Value& separator, int64_t limit) {
  const Scanner scanner(text, Side::kLeft);
  if (separator.is<None>()) return split_on_spaces(scanner, limit);
  return split_on(scanner, text.view(), separator.text().view(), limit);
}

List split_from_right(const Text& text, const Value& separator, int64_t limit) {
  const Scanner scanner(text, Side::kRight);
  const List last_first = separator.is<None>()
                              ? split_on_spaces(scanner, limit)
                              : split_on(scanner, reversed_bytes(text.view()),
                                         reversed_bytes(separator.text().view()), limit);
  List parts;
  for (int64_t i = last_first.size(); i-- > 0;) parts.push_back(last_first[i]);
  return parts;
}

List split_lines(const Text& text, bool keep_ends) {
  const Scanner scanner(text, Side::kLeft);
  const std::string_view bytes = text.view();
  List lines;
  for (size_t begin = 0; begin < bytes.size();) {
    const size_t end = scanner.skip(begin, [](char32_t c) { return !is_line_break(c); });
    size_t next = bytes.substr(end).starts_with("\r\n") ? end + 1 : end;
    if (next < bytes.size()) read_character(bytes, next);
    lines.push_back(text.between(begin, keep_ends ? next : end));
    begin = next;
  }
  return lines;
}

Text join(const Text& separator, const Value& strings) {
  const Sequence items(strings);
  Text result;
  for (int64_t i = 0; i < items.size(); ++i) {
    if (i > 0) result.append(separator);
    result.append(items[i].text());
  }
  return result;
}

Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit) {
  const std::string_view bytes = text.view();
  Text result;
  size_t copied = 0;
  size_t from = 0;
  for (int64_t count = 0; count != limit; ++count) {
    const size_t match = find(bytes, old.view(), from);
    if (match == std::string_view::npos) break;
    result.append(text.between(copied, match));
    result.append(replacement);
    from = copied = match + old.size();
    if (match == bytes.size()) break;
    if (old.empty()) read_character(bytes, from);
  }
  if (copied == 0 && result.empty()) return text;
  result.append(text.from(copied));
  return result;
}

Text repeat(const Text& text, int64_t count) {
  if (count <= 0 || text.empty()) return {};
  Text result = repeat(text, count / 2);
  result.append(Text(result));
  if (count % 2 == 1) result.append(text);
  return result;
}

Text pad(const Text& text, int64_t width, const Text& fill, Side side) {
  if (fill.length() != 1) fail("the fill must be one character");
  if (width <= text.length()) return text;
  const int64_t missing = width - text.length();
  int64_t left = side == Side::kLeft ? missing : 0;
  if (side == Side::kBoth) left = missing / 2 + (missing & width & 1);
  Text result = repeat(fill, left);
  result.append(text);
  result.append(repeat(fill, missing - left));
  return result;
}

Text lower(const Text& text) {
  return change_case(text, [](char32_t) { return Case::kLower; });
}

Text upper(const Text& text) {
  return change_case(text, [](char32_t) { return Case::kUpper; });
}

Text capitalize(const Text& text) {
  Case next = Case::kTitle;
  return change_case(text, [&](char32_t) { return std::exchange(next, Case::kLower); });
}

Text python_title(const Text& text) {
  Case next = Case::kTitle;
  return change_case(text, [&](char32_t c) {
    return std::exchange(next, is_cased(c) ? Case::kLower : Case::kTitle);
  });
}

Text jinja_title(const Text& text) {
  Case next = Case::kUpper;
  return change_case(text, [&](char32_t c) {
    const bool boundary =
        is_space(c) || std::u32string_view(U"-({[<").find(c) != std::string_view::npos;
    return std::exchange(next, boundary ? Case::kUpper : Case::kLower);
  });
}

bool is_lowercase(const Text& text) {
  return is_only_in_case(text, is_lower);
}

bool is_uppercase(const Text& text) {
  return is_only_in_case(text, is_upper);
}

Text escape_html(const Text& text) {
  if (text.is_markup()) return text;
  const auto escape = [](std::string& out, char32_t c, size_t /*offset*/) {
    constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
    const size_t entity = std::u32string_view(U"&<>\"'").find(c);
    if (entity == std::string_view::npos) return append_utf8(out, c);
    out += kEntities[entity];
  };
  return text.map_characters(escape).as_markup();
}

}  // namespace tacit::jinja
