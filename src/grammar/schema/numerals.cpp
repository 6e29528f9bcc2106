#include "grammar/schema/numerals.h"

#include <algorithm>

#include "grammar/regex.h"

namespace tacit::grammar {
namespace {

constexpr int32_t kBeforePoint = -1;

// A model that repeats itself must come to the end of a number. This many hold any 64-bit integer.
constexpr std::string_view kWholePart = R"((0|[1-9]\d{0,19}))";

// Decimals with this many significant digits are distinct as doubles.
constexpr int kExactDigits = 15;

int sign_of(int value) {
  return (value > 0 ? 1 : 0) - (value < 0 ? 1 : 0);
}

bool holds(Relation relation, int order) {
  if (order == 0) return relation == Relation::kAtMost || relation == Relation::kAtLeast;
  return (order < 0) == (relation == Relation::kBelow || relation == Relation::kAtMost);
}

// Without minus zero.
Dfa well_formed(std::string_view magnitude, Budget& budget) {
  return whole_matches(fmt::format(R"((?!-[0.]*$)-?({}))", magnitude), budget);
}

}  // namespace

Decimal::Decimal(std::string_view numeral) : negative(numeral.starts_with('-')) {
  if (negative) numeral.remove_prefix(1);
  const size_t point = numeral.find('.');
  whole = numeral.substr(0, point);
  if (point != std::string_view::npos) fraction = numeral.substr(point + 1);
  fraction.erase(fraction.find_last_not_of('0') + 1);
  if (zero()) negative = false;
}

// A key is the sign, the digits read before and after the point, and the order of the magnitudes by
// the first digit that differed.
Dfa numbers_that_are(Relation relation, const Decimal& bound, Budget& budget) {
  const auto whole_size = static_cast<int32_t>(bound.whole.size());
  const auto fraction_size = static_cast<int32_t>(bound.fraction.size());
  const auto describe = [&](const Dfa::Key& key, Dfa::Arcs& arcs) {
    const auto [negative, whole, places, order] = key;
    const int by_whole_part = whole == whole_size ? order : sign_of(whole - whole_size);
    if (whole == 0 && negative == 0) arcs.add({'-', '-'}, {1, 0, kBeforePoint, 0});
    if (whole > 0 && places == kBeforePoint) {
      arcs.add({'.', '.'}, {negative, whole_size, 0, by_whole_part});
    }
    for (char digit = '0'; digit <= '9'; ++digit) {
      Dfa::Key next = key;
      if (places == kBeforePoint && whole >= whole_size) {
        next = {negative, whole_size + 1, places, 1};
      } else if (places == kBeforePoint) {
        next = {negative, whole + 1, places,
                order != 0 ? order : sign_of(digit - bound.whole[whole])};
      } else if (order == 0) {
        const char expected = places < fraction_size ? bound.fraction[places] : '0';
        const int32_t next_places = digit == expected ? std::min(places + 1, fraction_size) : 0;
        next = {negative, whole, next_places, sign_of(digit - expected)};
      }
      arcs.add({digit, digit}, next);
    }
    const bool cut_short = std::max(places, 0) < fraction_size;
    const int magnitude = by_whole_part == 0 && cut_short ? -1 : by_whole_part;
    if (negative == 0) return holds(relation, bound.negative ? 1 : magnitude);
    return holds(relation, bound.negative || bound.zero() ? -magnitude : -1);
  };
  return Dfa::explore({0, 0, kBeforePoint, 0}, describe, budget);
}

Dfa numbers_among(std::span<const Decimal> numbers, Budget& budget) {
  std::string pattern = "[]";
  for (const Decimal& number : numbers) {
    pattern += number.zero() ? "|-?" : (number.negative ? "|-" : "|");
    pattern += number.whole;
    pattern += number.fraction.empty() ? R"((\.0+)?)" : R"(\.)" + number.fraction + "0*";
  }
  return whole_matches(pattern, budget);
}

// With both shifted until the factor is whole, the number must be whole and leave no remainder. A
// key is the remainder so far, and the digits read after the point.
Dfa multiples_of(const Decimal& factor, Budget& budget) {
  constexpr size_t kMaxDigits = 4;
  std::string digits = factor.whole + factor.fraction;
  digits.erase(0, digits.find_first_not_of('0'));
  if (digits.size() > kMaxDigits)
    fail("it cannot be enforced with more than {} digits", kMaxDigits);
  const int32_t modulus = std::stoi(digits);
  const auto shift = static_cast<int32_t>(factor.fraction.size());
  const auto describe = [&](const Dfa::Key& key, Dfa::Arcs& arcs) {
    int32_t remainder = key[0];
    const int32_t places = key[1];
    if (places == kBeforePoint) {
      arcs.add({'-', '-'}, key);
      arcs.add({'.', '.'}, {remainder, 0});
    }
    if (places == shift) arcs.add({'0', '0'}, key);
    for (int digit = 0; digit <= 9 && places < shift; ++digit) {
      arcs.add({'0' + digit, '0' + digit},
               {(10 * remainder + digit) % modulus, places == kBeforePoint ? places : places + 1});
    }
    budget.spend(shift / 8);
    for (int32_t place = std::max(places, 0); place < shift; ++place) {
      remainder = 10 * remainder % modulus;
    }
    return remainder == 0;
  };
  return Dfa::explore({0, kBeforePoint}, describe, budget);
}

Dfa spellings_of(const Dfa& numbers, bool listed, Budget& budget) {
  if (listed) return numbers.intersect(well_formed(R"((0|[1-9]\d*)(\.\d*[1-9])?)", budget), budget);
  const Dfa fractional = whole_matches(R"(-?(0|[1-9]\d*)\.\d*[1-9]\d*)", budget);
  if (numbers.intersect(fractional, budget).empty()) {
    // Counting digits would multiply the states of a large multipleOf.
    const bool count_digits = numbers.states().size() < 1000;
    return numbers.intersect(well_formed(count_digits ? kWholePart : R"(0|[1-9]\d*)", budget),
                             budget);
  }
  std::string pattern = fmt::format(R"({0}|0\.0{{0,{1}}}\d{{1,{1}}})", kWholePart, kExactDigits);
  for (int whole = 1; whole < kExactDigits; ++whole) {
    pattern += fmt::format(R"(|[1-9]\d{{{}}}\.\d{{1,{}}})", whole - 1, kExactDigits - whole);
  }
  return numbers.intersect(well_formed(pattern, budget), budget);
}

// None is too large for a double.
Dfa spellings_of_any_number(Budget& budget) {
  return whole_matches(
      fmt::format(R"(-?{}(\.\d{{1,20}})?([eE](-\d{{1,3}}|\+?\d{{1,2}}))?)", kWholePart), budget);
}

}  // namespace tacit::grammar
