#include "grammar/scanner.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>
#include <vector>

namespace tacit::grammar {
namespace {

struct CategoryRun {
  CodeRange characters;
  std::string_view category;  // such as "Lu"
};

std::vector<CategoryRun> find_category_runs() {
  std::vector<CategoryRun> runs;
  for (int32_t code = 0; code <= kLastCodePoint; ++code) {
    const std::string_view category = utf8proc_category_string(code);
    if (runs.empty() || runs.back().category != category) runs.push_back({{code, code}, category});
    runs.back().characters.high = code;
  }
  return runs;
}

CharSet white_space() {
  return CharSet({{'\t', '\r'},
                  {' ', ' '},
                  {0xa0, 0xa0},
                  {0x1680, 0x1680},
                  {0x2000, 0x200a},
                  {0x2028, 0x2029},
                  {0x202f, 0x202f},
                  {0x205f, 0x205f},
                  {0x3000, 0x3000},
                  {0xfeff, 0xfeff}});
}

}  // namespace

bool Scanner::take(std::string_view text) {
  if (!rest_.starts_with(text)) return false;
  skip(text.size());
  return true;
}

void Scanner::expect(std::string_view text) {
  if (!take(text)) refuse(fmt::format("expected '{}'", text));
}

std::string_view Scanner::take_all_of(std::string_view bytes) {
  const std::string_view taken = rest_.substr(0, rest_.find_first_not_of(bytes));
  skip(taken.size());
  return taken;
}

void Scanner::skip_space_and_comments(std::initializer_list<std::string_view> openers,
                                      std::string_view space) {
  const auto comes = [this](std::string_view opener) { return rest_.starts_with(opener); };
  for (take_all_of(space); std::ranges::any_of(openers, comes); take_all_of(space)) {
    skip(std::min(rest_.find('\n'), rest_.size()));
  }
}

void Scanner::refuse(std::string_view problem) const {
  const std::string_view before = source_.substr(0, source_.size() - rest_.size());
  const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  if (source_.find('\n') == std::string_view::npos) fail("{}, at column {}", problem, column);
  fail("{}, at line {}, column {}", problem, std::ranges::count(before, '\n') + 1, column);
}

int32_t Scanner::character() {
  budget_.spend(4);
  const bool escaped = take("\\");
  if (rest_.empty()) refuse("it ends too soon");
  if (!escaped || std::isalnum(static_cast<uint8_t>(rest_[0])) == 0) return take_character(rest_);
  const int32_t code = escaped_code();
  if (code > kLastCodePoint) refuse("the escape is beyond Unicode");
  return code;
}

// After a backslash, at a letter or a digit.
int32_t Scanner::escaped_code() {
  constexpr std::string_view kLetters = "0tnvfr";
  constexpr std::string_view kCodes("\0\t\n\v\f\r", kLetters.size());
  const char letter = rest_[0];
  skip(1);
  if (const size_t index = kLetters.find(letter); index != std::string_view::npos) {
    return kCodes[index];
  }
  if (letter == 'x') return hexadecimal(2);
  if (letter == 'U') return hexadecimal(8);
  if (letter == 'u' && take("{")) {
    const int32_t code = hexadecimal(std::min<size_t>(rest_.find('}'), 6));
    expect("}");
    return code;
  }
  if (letter == 'u') {
    const int32_t code = hexadecimal(4);
    const bool pair = code >= 0xd800 && code < 0xdc00 &&
                      (rest_.starts_with("\\ud") || rest_.starts_with("\\uD")) &&
                      rest_.size() > 3 && std::tolower(static_cast<uint8_t>(rest_[3])) >= 'c';
    if (!pair) return code;
    skip(2);
    return 0x10000 + ((code - 0xd800) << 10) + (hexadecimal(4) - 0xdc00);
  }
  if (letter == 'k' || std::isdigit(letter) != 0) refuse("a backreference cannot be enforced");
  if (letter == 'b' || letter == 'B') refuse("a word boundary cannot be enforced");
  refuse(fmt::format("the escape \\{} is not supported", letter));
}

int32_t Scanner::hexadecimal(size_t digits) {
  const std::string_view text = rest_.substr(0, digits);
  uint32_t code = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), code, 16);
  if (error != std::errc() || end != text.data() + digits) refuse("expected hexadecimal digits");
  skip(digits);
  return static_cast<int32_t>(std::min<uint32_t>(code, kLastCodePoint + 1));
}

CharSet Scanner::char_set() {
  if (take("[")) return bracketed_class();
  if (std::optional<CharSet> set = class_escape()) return std::move(*set);
  return CharSet::of(character());
}

std::optional<CharSet> Scanner::class_escape() {
  if (rest_.size() < 2 || rest_[0] != '\\') return std::nullopt;
  const auto letter = static_cast<uint8_t>(rest_[1]);
  const int kind = std::tolower(letter);
  if (kind != 'd' && kind != 'w' && kind != 's' && kind != 'p') return std::nullopt;
  skip(2);
  CharSet set({{'0', '9'}});
  if (kind == 'w') set = CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  if (kind == 's') set = white_space();
  if (kind == 'p') set = property();
  budget_.spend(2 * std::ssize(set.ranges()));
  return kind == letter ? set : set.complement();
}

CharSet Scanner::property() {
  static const std::vector<CategoryRun> kRuns = find_category_runs();
  expect("{");
  const std::string_view name = rest_.substr(0, rest_.find('}'));
  std::vector<CodeRange> ranges;
  budget_.spend(std::ssize(kRuns) / 4);
  for (const CategoryRun& run : kRuns) {
    if (!name.empty() && run.category.starts_with(name)) ranges.push_back(run.characters);
  }
  if (ranges.empty()) refuse("\\p supports only general categories, such as L or Nd");
  skip(name.size());
  expect("}");
  return CharSet(std::move(ranges));
}

CharSet Scanner::bracketed_class() {
  const bool negated = take("^");
  std::vector<CodeRange> ranges;
  while (!take("]")) {
    if (rest_.empty()) refuse("expected ']'");
    if (rest_.starts_with("[:") && rest_.substr(2, 9).find(":]") != std::string_view::npos) {
      refuse("a POSIX class is not supported");
    }
    if (const std::optional<CharSet> set = class_escape()) {
      ranges.insert(ranges.end(), set->ranges().begin(), set->ranges().end());
      continue;
    }
    const int32_t low = take("\\b") ? '\b' : character();
    ranges.push_back({low, low});
    if (rest_.starts_with("-]") || !take("-")) continue;
    if (const std::optional<CharSet> set = class_escape()) {
      ranges.push_back({'-', '-'});
      ranges.insert(ranges.end(), set->ranges().begin(), set->ranges().end());
      continue;
    }
    ranges.back().high = character();
    if (ranges.back().high < low) refuse("the range is out of order");
  }
  const CharSet set(std::move(ranges));
  return negated ? set.complement() : set;
}

std::optional<int32_t> Scanner::count() {
  skip(std::min(rest_.find_first_not_of(' '), rest_.size()));
  if (rest_.empty() || std::isdigit(static_cast<uint8_t>(rest_[0])) == 0) return std::nullopt;
  int32_t value = 0;
  const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
  if (error != std::errc()) refuse("the count is too large");
  skip(end - rest_.data());
  skip(std::min(rest_.find_first_not_of(' '), rest_.size()));
  return value;
}

std::optional<Bounds> Scanner::quantifier() {
  if (take("*")) return Bounds{0, kUnbounded};
  if (take("+")) return Bounds{1, kUnbounded};
  if (take("?")) return Bounds{0, 1};
  const std::string_view start = rest_;
  if (!take("{")) return std::nullopt;
  const std::optional<int32_t> min = count();
  const std::optional<int32_t> max = take(",") ? count() : min;
  if ((!min && !max) || !take("}")) {
    rest_ = start;  // the brace is an ordinary character
    return std::nullopt;
  }
  const Bounds bounds{min.value_or(0), max.value_or(kUnbounded)};
  if (bounds.min > bounds.max) refuse("the counts are out of order");
  return bounds;
}

}  // namespace tacit::grammar
