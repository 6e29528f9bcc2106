#include "chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "chat/jinja/unicode.h"
#include "chat/jinja/value.h"

namespace tacit::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool is_one_of(char c, std::string_view choices) {
  return choices.find(c) != std::string_view::npos;
}

// Every line ends in \n, and the last in nothing.
std::string normalise_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) ++i;
    result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  Lexer(std::string_view source, int64_t& line) : source_(source), line_(line) {}

  std::vector<Token> run() {
    for (size_t tag = find_tag(); tag != std::string_view::npos; tag = find_tag()) {
      read_data_before(tag);
      if (at(tag + 1) == '#') {
        skip_comment();
      } else if (const auto end = match_bare_tag(tag, "raw")) {
        read_raw(*end);
      } else {
        read_tag(at(tag + 1) == '{');
      }
    }
    if (position_ < source_.size()) take(Token::Kind::kData, source_.size());
    take(Token::Kind::kEnd, position_);
    return std::move(tokens_);
  }

 private:
  char at(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }

  bool has(size_t offset, std::string_view text) const {
    return source_.substr(offset).starts_with(text);
  }

  // The offset past a white-space control sign, if there is one.
  size_t skip_sign(size_t offset) const { return offset + (is_one_of(at(offset), "-+") ? 1 : 0); }

  void move_to(size_t offset) {
    line_ += std::ranges::count(source_.substr(position_, offset - position_), '\n');
    position_ = offset;
  }

  void take(Token::Kind kind, size_t end) {
    tokens_.push_back({kind, std::string(source_.substr(position_, end - position_)), line_});
    move_to(end);
  }

  size_t find_tag() const {
    size_t tag = source_.find('{', position_);
    while (tag != std::string_view::npos && !is_one_of(at(tag + 1), "{%#"))
      tag = source_.find('{', tag + 1);
    return tag;
  }

  // Also moves past the tag's opening delimiter.
  void read_data_before(size_t tag) {
    const std::string_view data = source_.substr(position_, tag - position_);
    size_t size = data.size();
    if (at(tag + 2) == '-') {
      size = trailing_spaces(data);
    } else if (at(tag + 2) != '+' && at(tag + 1) != '{') {
      const size_t last_line = data.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || position_ == 0 || at(position_ - 1) == '\n';
      if (starts_line && trailing_spaces(data) <= last_line) size = last_line;
    }
    if (size > 0) take(Token::Kind::kData, position_ + size);
    move_to(skip_sign(tag + 2));
  }

  // `offset` is that of a closing delimiter, or of the sign before it.
  void skip_tag_end(size_t offset, bool trim_newline) {
    size_t end = skip_sign(offset) + 2;
    if (at(offset) == '-') {
      end = skip_spaces(source_, end);
    } else if (at(offset) != '+' && trim_newline && at(end) == '\n') {
      ++end;
    }
    move_to(end);
  }

  void skip_comment() {
    const size_t end = source_.find("#}", position_);
    if (end == std::string_view::npos) fail("a comment is not closed");
    skip_tag_end(end > position_ && is_one_of(at(end - 1), "-+") ? end - 1 : end, true);
  }

  // If the tag is {% name %}, the offset at which it closes.
  std::optional<size_t> match_bare_tag(size_t tag, std::string_view name) const {
    const size_t begin = skip_spaces(source_, skip_sign(tag + 2));
    if (at(tag + 1) != '%' || !has(begin, name)) return std::nullopt;
    const size_t end = skip_spaces(source_, begin + name.size());
    return has(skip_sign(end), "%}") ? std::optional(end) : std::nullopt;
  }

  void read_raw(size_t opening_end) {
    skip_tag_end(opening_end, false);
    for (size_t tag = source_.find("{%", position_); tag != std::string_view::npos;
         tag = source_.find("{%", tag + 2)) {
      if (const auto end = match_bare_tag(tag, "endraw")) {
        read_data_before(tag);
        return skip_tag_end(*end, true);
      }
    }
    fail("a raw block is not closed");
  }

  void read_tag(bool is_output) {
    tokens_.push_back(
        {is_output ? Token::Kind::kOutputBegin : Token::Kind::kBlockBegin, "", line_});
    const std::string closing = is_output ? "}}" : "%}";
    int64_t open_braces = 0;  // the }} of nested dicts does not end the tag
    while (true) {
      move_to(skip_spaces(source_, position_));
      if (position_ == source_.size()) fail("the template ends where '{}' is expected", closing);
      if (open_braces <= 0 && has(skip_sign(position_), closing)) break;
      if (at(position_) == '{') ++open_braces;
      if (at(position_) == '}') --open_braces;
      read_token();
    }
    tokens_.push_back({Token::Kind::kTagEnd, closing, line_});
    skip_tag_end(position_, !is_output);
  }

  void read_token() {
    const char first = at(position_);
    if (first == '"' || first == '\'') return read_string(first);
    if (is_one_of(first, kDigits)) return read_number();
    if (const size_t end = skip_name(position_); end > position_)
      return take(Token::Kind::kName, end);
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (has(position_, pair)) return take(Token::Kind::kOperator, position_ + 2);
    }
    size_t end = position_;
    read_character(source_, end);
    if (is_one_of(first, "+-*/%~[](){}<>=.:|,")) return take(Token::Kind::kOperator, end);
    fail("unexpected character {}", in_quotes(source_.substr(position_, end - position_)));
  }

  size_t skip_name(size_t offset) const {
    for (size_t next = offset; next < source_.size(); offset = next) {
      const char32_t c = read_character(source_, next);
      if (c != '_' && !is_alphanumeric(c)) break;
    }
    return offset;
  }

  size_t skip_digits(size_t offset) const {
    while (is_one_of(at(offset), kDigits) || at(offset) == '_') ++offset;
    return offset;
  }

  void read_number() {
    if (at(position_) == '0' && is_one_of(at(position_ + 1), "xXoObB")) {
      return take(Token::Kind::kInteger, skip_name(position_));
    }
    const size_t integer_end = skip_digits(position_);
    size_t end = integer_end;
    // In x.0.1 the numbers are indices.
    if (at(position_ - 1) != '.') {
      if (at(end) == '.' && is_one_of(at(end + 1), kDigits)) end = skip_digits(end + 1);
      if (is_one_of(at(end), "eE") && is_one_of(at(skip_sign(end + 1)), kDigits)) {
        end = skip_digits(skip_sign(end + 1));
      }
    }
    take(end == integer_end ? Token::Kind::kInteger : Token::Kind::kFloat, end);
  }

  void read_string(char quote) {
    std::string text;
    size_t offset = position_ + 1;
    while (at(offset) != quote) {
      if (offset >= source_.size()) fail("a string is not closed");
      if (at(offset) == '\\') {
        offset = read_escape(offset + 1, text);
      } else {
        text += at(offset++);
      }
    }
    tokens_.push_back({Token::Kind::kString, std::move(text), line_});
    move_to(offset + 1);
  }

  // `offset` follows the backslash. Returns the offset past the escape.
  size_t read_escape(size_t offset, std::string& text) const {
    const char letter = at(offset);
    if (letter == '\n') return offset + 1;
    if (const size_t i = std::string_view("\\'\"abfnrtv").find(letter);
        i != std::string_view::npos) {
      text += "\\'\"\a\b\f\n\r\t\v"[i];
      return offset + 1;
    }
    const bool octal = is_one_of(letter, "01234567");
    const size_t hex = std::string_view("xuU").find(letter);
    if (!octal && hex == std::string_view::npos) {
      text += '\\';
      return offset;
    }
    const size_t width = octal ? 3 : size_t{2} << hex;
    const std::string_view digits = source_.substr(octal ? offset : offset + 1, width);
    uint32_t c = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), c, octal ? 8 : 16).ptr;
    if (!octal && (std::cmp_less(end - digits.begin(), width) || !is_scalar_value(c))) {
      fail("a string has a malformed \\{} escape", letter);
    }
    append_utf8(text, c);
    return end - source_.data();
  }

  std::string_view source_;
  size_t position_ = 0;
  int64_t& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int64_t& line) {
  const std::string normalised = normalise_newlines(source);
  line = 1;
  return Lexer(normalised, line).run();
}

}  // namespace tacit::jinja
