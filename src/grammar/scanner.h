#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "grammar/budget.h"
#include "grammar/char_set.h"

namespace tacit::grammar {

// How often something is repeated, or how long it is. Inclusive.
struct Bounds {
  int32_t min = 0;
  int32_t max = kUnbounded;

  bool operator==(const Bounds&) const = default;
};

// Reads the notation that regular expressions and grammars share.
class Scanner {
 public:
  Scanner(std::string_view source, Budget& budget)
      : source_(source), rest_(source), budget_(budget) {}

  std::string_view rest() const { return rest_; }
  void skip(size_t bytes) { rest_.remove_prefix(bytes); }

  // Moves past `text` if it comes next.
  bool take(std::string_view text);
  void expect(std::string_view text);
  std::string_view take_all_of(std::string_view bytes);

  // A comment runs from one of `openers` up to the end of its line.
  void skip_space_and_comments(std::initializer_list<std::string_view> openers,
                               std::string_view space);

  // One character, which may be escaped.
  int32_t character();

  // The same, or an escape such as \d, or a class in brackets.
  CharSet char_set();

  // Digits, which spaces may surround.
  std::optional<int32_t> count();

  // *, +, ? or a count in braces.
  std::optional<Bounds> quantifier();

  // Throws an Error that says where.
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  std::optional<CharSet> class_escape();
  CharSet property();
  CharSet bracketed_class();
  int32_t escaped_code();
  int32_t hexadecimal(size_t digits);

  std::string_view source_;
  std::string_view rest_;
  Budget& budget_;
};

}  // namespace tacit::grammar
