#include "tokenizer/special_matcher.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>
#include <utility>

#include "tokenizer/unicode.h"

namespace tacit {

SpecialMatcher::SpecialMatcher(std::vector<Entry> entries) : entries_(std::move(entries)) {
  std::ranges::sort(entries_, {},
                    [](const Entry& entry) { return std::tie(entry.text, entry.rule.token); });
  for (const Entry& entry : entries_) first_bytes_.set(static_cast<uint8_t>(entry.text[0]));
}

std::optional<SpecialMatcher::Match> SpecialMatcher::find(std::string_view text, size_t from,
                                                          Filter counts) const {
  for (size_t position = from; position < text.size(); ++position) {
    if (!first_bytes_[static_cast<uint8_t>(text[position])]) continue;
    const Entry* entry = longest_at(text, position, counts);
    if (entry == nullptr) continue;
    Match match{entry->rule.token, position, position + entry->text.size()};
    if (entry->rule.strip_left) {
      match.begin -= trailing_white_space(text.substr(from, position - from));
    }
    if (entry->rule.strip_right) match.end += leading_white_space(text.substr(match.end));
    return match;
  }
  return std::nullopt;
}

// Walks the sorted entries like a trie: each byte narrows the range that shares the prefix.
const SpecialMatcher::Entry* SpecialMatcher::longest_at(std::string_view text, size_t position,
                                                        Filter counts) const {
  const Entry* longest = nullptr;
  std::span<const Entry> range = entries_;
  for (size_t depth = 0; !range.empty() && position + depth < text.size(); ++depth) {
    const auto byte_of = [depth](const Entry& entry) -> uint8_t { return entry.text[depth]; };
    range =
        std::ranges::equal_range(range, static_cast<uint8_t>(text[position + depth]), {}, byte_of);
    for (; !range.empty() && range[0].text.size() == depth + 1; range = range.subspan(1)) {
      if (counts(range[0].rule.token, position)) longest = range.data();
    }
  }
  return longest;
}

}  // namespace tacit
