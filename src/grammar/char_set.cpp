#include "grammar/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "tokenizer/unicode.h"

namespace tacit::grammar {
namespace {

constexpr CodeRange kSurrogates{0xd800, 0xdfff};

// Splits the range until its characters have one length, and each byte varies independently.
void add_patterns(CodeRange range, std::vector<BytePattern>& patterns) {
  const auto split_after = [&](int32_t code) {
    add_patterns({range.low, code}, patterns);
    add_patterns({code + 1, range.high}, patterns);
  };
  for (const int32_t longest : {0x7f, 0x7ff, 0xffff}) {
    if (range.low <= longest && longest < range.high) return split_after(longest);
  }
  for (const int32_t tail : {0x3f, 0xfff, 0x3ffff}) {
    if (range.high <= 0x7f || (range.low & ~tail) == (range.high & ~tail)) break;
    if ((range.low & tail) != 0) return split_after(range.low | tail);
    if ((range.high & tail) != tail) return split_after((range.high & ~tail) - 1);
  }
  std::string low;
  std::string high;
  append_utf8(range.low, low);
  append_utf8(range.high, high);
  BytePattern& pattern = patterns.emplace_back();
  for (size_t index = 0; index < low.size(); ++index) {
    pattern.push_back({static_cast<uint8_t>(low[index]), static_cast<uint8_t>(high[index])});
  }
}

}  // namespace

CharSet::CharSet(std::vector<CodeRange> ranges) {
  std::sort(ranges.begin(), ranges.end());
  const auto add = [this](int32_t low, int32_t high) {
    if (low > high) return;
    if (ranges_.empty() || ranges_.back().high + 1 < low) return ranges_.push_back({low, high});
    ranges_.back().high = std::max(ranges_.back().high, high);
  };
  for (const auto [low, high] : ranges) add(low, std::min(high, kSurrogates.low - 1));
  for (const auto [low, high] : ranges) add(std::max(low, kSurrogates.high + 1), high);
}

bool CharSet::contains(int32_t code) const {
  const auto range = std::ranges::lower_bound(ranges_, code, {}, &CodeRange::high);
  return range != ranges_.end() && range->low <= code;
}

CharSet CharSet::in_either_case() const {
  constexpr int32_t kLastCased = 0x1e943;
  std::vector<CodeRange> ranges = ranges_;
  for (const auto [low, high] : ranges_) {
    for (int32_t code = low; code <= std::min(high, kLastCased); ++code) {
      for (const int32_t other : {utf8proc_tolower(code), utf8proc_toupper(code)}) {
        if (other < low || other > high) ranges.push_back({other, other});
      }
    }
  }
  return CharSet(std::move(ranges));
}

CharSet CharSet::complement() const {
  std::vector<CodeRange> gaps;
  gaps.reserve(ranges_.size() + 1);
  int32_t next = 0;
  for (const auto [low, high] : ranges_) gaps.push_back({std::exchange(next, high + 1), low - 1});
  gaps.push_back({next, kLastCodePoint});
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator&(const CharSet& other) const {
  CharSet common;
  for (auto a = ranges_.begin(), b = other.ranges_.begin();
       a != ranges_.end() && b != other.ranges_.end(); a->high < b->high ? ++a : ++b) {
    const CodeRange overlap{std::max(a->low, b->low), std::min(a->high, b->high)};
    if (overlap.low <= overlap.high) common.ranges_.push_back(overlap);
  }
  return common;
}

std::vector<BytePattern> utf8_patterns(const CharSet& set) {
  std::vector<BytePattern> patterns;
  for (const CodeRange range : set.ranges()) add_patterns(range, patterns);
  return patterns;
}

int32_t take_character(std::string_view& text) {
  const Character character = first_character(text);
  if (!character.valid()) fail("its text is not valid UTF-8");
  text.remove_prefix(character.size);
  return character.code;
}

}  // namespace tacit::grammar
