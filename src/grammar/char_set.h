#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tacit::grammar {

constexpr int32_t kLastCodePoint = 0x10ffff;

// Inclusive.
struct CodeRange {
  int32_t low = 0;
  int32_t high = 0;

  auto operator<=>(const CodeRange&) const = default;
};

// A set of Unicode characters. It never holds a surrogate.
class CharSet {
 public:
  CharSet() = default;
  explicit CharSet(std::vector<CodeRange> ranges);

  static CharSet all() { return CharSet({{0, kLastCodePoint}}); }
  static CharSet of(int32_t code) { return CharSet({{code, code}}); }

  // Sorted, and neither overlapping nor adjacent.
  const std::vector<CodeRange>& ranges() const { return ranges_; }
  bool contains(int32_t code) const;

  CharSet complement() const;
  CharSet in_either_case() const;
  CharSet operator&(const CharSet& other) const;
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<CodeRange> ranges_;
};

// For each byte of a character in UTF-8, the values that it may have.
using BytePattern = std::vector<CodeRange>;

// Together they match exactly the characters of `set`.
std::vector<BytePattern> utf8_patterns(const CharSet& set);

// Removes the first character of `text`, which must have one. Throws an Error if it is not UTF-8.
int32_t take_character(std::string_view& text);

}  // namespace tacit::grammar
