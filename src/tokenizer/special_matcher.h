#pragma once

#include <bitset>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/token.h"
#include "tokenizer/vocabulary.h"

namespace tacit {

// Finds special tokens in a text: the leftmost first, and the longest of those.
class SpecialMatcher {
 public:
  struct Entry {
    std::string text;
    SpecialTokenRule rule;
  };

  // The bytes [begin, end) include the white space that the token's rule strips.
  struct Match {
    TokenId token = 0;
    size_t begin = 0;
    size_t end = 0;
  };

  // Whether `token`, whose entry's text starts at `position`, counts there.
  using Filter = FunctionRef<bool(TokenId token, size_t position)>;

  explicit SpecialMatcher(std::vector<Entry> entries);

  std::optional<Match> find(std::string_view text, size_t from, Filter counts) const;

 private:
  const Entry* longest_at(std::string_view text, size_t position, Filter counts) const;

  std::vector<Entry> entries_;  // sorted by text
  std::bitset<256> first_bytes_;
};

}  // namespace tacit
