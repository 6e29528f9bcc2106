#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tacit {

// Cuts a text, which arrives in pieces, before the first stop string to be completed in it. The
// result does not depend on where the pieces end. Each byte costs O(1) per stop string, amortised.
class StopStrings {
 public:
  // Empty strings are ignored. With `keeps_match`, the cut is after the stop string.
  explicit StopStrings(std::span<const std::string> strings, bool keeps_match = false);

  // Returns the text that can no longer be part of a stop string. Without `may_stop`, one that
  // ends in `text` is only text.
  std::string push(std::string_view text, bool may_stop = true);

  // Returns what push() was still holding back. No stop string spans this point.
  std::string finish();

  const std::optional<std::string>& match() const { return match_; }

 private:
  // A Knuth-Morris-Pratt automaton.
  struct Pattern {
    explicit Pattern(std::string stop);
    size_t after(size_t length, char next) const;

    std::string text;
    std::vector<size_t> borders;  // [n]: the longest proper suffix of text[0, n) that is a prefix
    size_t progress = 0;          // how much of `text` the input ends with
  };

  std::vector<Pattern> patterns_;
  bool keeps_match_;
  std::string held_;
  std::optional<std::string> match_;
};

}  // namespace tacit
