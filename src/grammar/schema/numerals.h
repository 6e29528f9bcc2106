#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "grammar/dfa.h"

// Sets of numbers, as the sets of their numerals without exponents. A set has every such spelling
// of a number or none, so that sets can be intersected and subtracted. It may have other texts too.
namespace tacit::grammar {

struct Decimal {
  // From a numeral without an exponent.
  explicit Decimal(std::string_view numeral);

  bool zero() const { return whole == "0" && fraction.empty(); }

  bool negative = false;
  std::string whole;     // no leading zero, unless it is "0"
  std::string fraction;  // no trailing zero
};

enum class Relation : uint8_t { kBelow, kAtMost, kAtLeast, kAbove };

Dfa numbers_that_are(Relation relation, const Decimal& bound, Budget& budget);
Dfa numbers_among(std::span<const Decimal> numbers, Budget& budget);

// `factor` is above zero. Throws an Error if it has too many digits.
Dfa multiples_of(const Decimal& factor, Budget& budget);

// The numerals that a reply may use for a set. Whole numbers have no point, and a number keeps its
// value when it is read as a double. `listed` says that the set is from an enum.
Dfa spellings_of(const Dfa& numbers, bool listed, Budget& budget);
Dfa spellings_of_any_number(Budget& budget);

}  // namespace tacit::grammar
