#pragma once

#include <span>
#include <string>
#include <string_view>

#include "grammar/budget.h"
#include "grammar/dfa.h"

// Regular expressions in ECMAScript's syntax. What has no automaton is refused with an Error.
namespace tacit::grammar {

struct RegexFlags {
  // What a dot does not match.
  enum class Dot : uint8_t { kLineBreaks, kLineFeed, kNoCharacter };

  bool ignore_case = false;
  Dot dot = Dot::kLineBreaks;
};

// The texts that `pattern` matches from end to end.
Dfa whole_matches(std::string_view pattern, Budget& budget, RegexFlags flags = {});

// The texts in which it matches somewhere, which is what it means in a schema.
Dfa texts_with_match(std::string_view pattern, Budget& budget);

// The texts that contain none of `excluded`.
Dfa texts_without(std::span<const std::string> excluded, Budget& budget);

}  // namespace tacit::grammar
