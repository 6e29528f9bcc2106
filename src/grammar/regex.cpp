#include "grammar/regex.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "grammar/expression.h"
#include "grammar/scanner.h"

namespace tacit::grammar {
namespace {

using Kind = Expression::Kind;

class RegexParser {
 public:
  RegexParser(std::string_view pattern, Budget& budget, RegexFlags flags = {})
      : scanner_(pattern, budget), budget_(budget), flags_(flags) {}

  // A lookahead at the very start is a second condition on the whole text.
  Dfa parse(bool whole) {
    std::vector<std::pair<Expression, bool>> lookaheads;  // and whether each must match
    const bool anchored =
        scanner_.rest().starts_with("^(?=") || scanner_.rest().starts_with("^(?!");
    if (anchored) scanner_.skip(1);
    while (anchored || whole) {
      const bool positive = scanner_.take("(?=");
      if (!positive && !scanner_.take("(?!")) break;
      lookaheads.emplace_back(choice(), positive);
      scanner_.expect(")");
    }
    const Expression expression = choice();
    if (!scanner_.rest().empty()) scanner_.refuse("')' closes nothing");
    if (!lookaheads.empty() && expression.parts.size() > 1) {
      scanner_.refuse("a lookahead in one alternative cannot be enforced");
    }

    const Span span = whole ? Span::kWhole : (anchored ? Span::kPrefix : Span::kAnywhere);
    Dfa texts = determinise(expression, span, budget_);
    for (const auto& [lookahead, positive] : lookaheads) {
      const Dfa matching = determinise(lookahead, Span::kPrefix, budget_);
      texts = positive ? texts.intersect(matching, budget_) : texts.subtract(matching, budget_);
    }
    return texts;
  }

 private:
  Expression choice() {
    const Budget::Level level(budget_);
    Expression expression{.kind = Kind::kChoice};
    do {
      expression.parts.push_back(sequence());
    } while (scanner_.take("|"));
    return expression;
  }

  Expression sequence() {
    budget_.spend(8);
    Expression expression{.kind = Kind::kSequence};
    while (!scanner_.rest().empty() && scanner_.rest()[0] != '|' && scanner_.rest()[0] != ')') {
      budget_.spend(8);
      Expression part = atom();
      if (const std::optional<Bounds> bounds = scanner_.quantifier()) {
        scanner_.take("?");  // laziness changes which match is found, but not whether one is
        Expression repeat{.kind = Kind::kRepeat, .repeats = *bounds};
        repeat.parts.push_back(std::move(part));
        part = std::move(repeat);
      }
      expression.parts.push_back(std::move(part));
    }
    return expression;
  }

  Expression atom() {
    if (scanner_.quantifier()) scanner_.refuse("there is nothing to repeat");
    if (scanner_.take("^") || scanner_.take("\\A")) return {.kind = Kind::kStart};
    if (scanner_.take("$") || scanner_.take("\\Z") || scanner_.take("\\z")) {
      return {.kind = Kind::kEnd};
    }
    if (scanner_.take("(")) return group();
    return {.characters = scanner_.take(".") ? dot() : characters()};
  }

  CharSet dot() const {
    if (flags_.dot == RegexFlags::Dot::kNoCharacter) return CharSet::all();
    if (flags_.dot == RegexFlags::Dot::kLineFeed) return CharSet::of('\n').complement();
    return CharSet({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}).complement();
  }

  CharSet characters() {
    CharSet set = scanner_.char_set();
    if (!flags_.ignore_case) return set;
    const bool negated = set.contains(kLastCodePoint);  // [^a] excludes both cases
    if (negated) set = set.complement();
    for (const auto [low, high] : set.ranges()) budget_.spend((high - low) / 4);
    return negated ? set.in_either_case().complement() : set.in_either_case();
  }

  // After "(?". They hold until the end of the group that they are in, or that they begin.
  void read_flags() {
    for (bool on = true; !scanner_.rest().starts_with(':') && !scanner_.rest().starts_with(')');) {
      if (scanner_.take("-")) {
        on = false;
      } else if (scanner_.take("i")) {
        flags_.ignore_case = on;
      } else if (scanner_.take("s")) {
        flags_.dot = on ? RegexFlags::Dot::kNoCharacter : RegexFlags::Dot::kLineFeed;
      } else if (!scanner_.take("u")) {
        scanner_.refuse("flags other than i, s and u, and other kinds of group, are not supported");
      }
    }
  }

  Expression group() {
    if (scanner_.take("?=") || scanner_.take("?!")) {
      scanner_.refuse("a lookahead cannot be enforced, except right after a leading ^");
    }
    if (scanner_.take("?<=") || scanner_.take("?<!")) {
      scanner_.refuse("a lookbehind cannot be enforced");
    }
    const RegexFlags outer = flags_;
    if (scanner_.take("?<") || scanner_.take("?P<")) {
      scanner_.skip(std::min(scanner_.rest().find('>'), scanner_.rest().size()));
      scanner_.expect(">");
    } else if (scanner_.take("?")) {
      read_flags();
      if (scanner_.take(")")) return {.kind = Kind::kSequence};
      scanner_.expect(":");
    }
    Expression expression = choice();
    scanner_.expect(")");
    flags_ = outer;
    return expression;
  }

  Scanner scanner_;
  Budget& budget_;
  RegexFlags flags_;
};

}  // namespace

Dfa whole_matches(std::string_view pattern, Budget& budget, RegexFlags flags) {
  return RegexParser(pattern, budget, flags).parse(/*whole=*/true);
}

Dfa texts_with_match(std::string_view pattern, Budget& budget) {
  return RegexParser(pattern, budget).parse(/*whole=*/false);
}

Dfa texts_without(std::span<const std::string> excluded, Budget& budget) {
  Expression choice{.kind = Kind::kChoice};
  for (std::string_view text : excluded) {
    budget.spend(8 * (std::ssize(text) + 1));
    choice.parts.push_back({.kind = Kind::kSequence});
    while (!text.empty()) {
      choice.parts.back().parts.push_back({.characters = CharSet::of(take_character(text))});
    }
  }
  return Dfa::any_text().subtract(determinise(choice, Span::kAnywhere, budget), budget);
}

}  // namespace tacit::grammar
