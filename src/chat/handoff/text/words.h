#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

// What a text in any language is about, as far as its spelling tells.
namespace tacit::handoff {

// A hash of a text, whatever its case and the commas in its numbers.
using Key = uint64_t;
Key key_of(std::string_view text);

// Runs of letters and digits. In a script without spaces, such as Chinese, each character is one.
void for_each_word(std::string_view text, FunctionRef<void(std::string_view)> visit);

// Empty if there is none.
std::string_view first_word(std::string_view text);
std::string_view last_word(std::string_view text);

// The stems of the words that carry meaning, sorted, each once. In a script without spaces they
// are pairs of characters.
std::vector<Key> topics_of(std::string_view text);

// How many are in both sorted lists.
size_t count_shared(std::span<const Key> some, std::span<const Key> others);

// Words that marks such as "/", "." and "_" hold together.
struct Term {
  enum class Shape { kWord, kName, kNumber, kPath, kIdentifier };

  // Whether it is of use only if it is exact.
  bool is_value() const { return shape >= Shape::kNumber; }

  std::string_view text;
  Shape shape = Shape::kWord;
};

void for_each_term(std::string_view text, FunctionRef<void(const Term&)> visit);
std::vector<Term> values_of(std::string_view text);
std::vector<Term> values_and_names_of(std::string_view text);

// In a script without them, nothing tells a name from a word.
bool has_capitals(std::string_view text);

// Such as "2.4.1" of "v2.4.1-rc", and "30" of "30s".
std::vector<std::string_view> numbers_in(std::string_view term);

inline bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

// A mark that holds the words of a term together.
inline bool is_joiner(char c) {
  return c == '_' || c == '.' || c == '/' || c == '\\' || c == '-' || c == ':' || c == '@' ||
         c == '~';
}

}  // namespace tacit::handoff
