#pragma once

#include <cstdint>
#include <vector>

#include "grammar/char_set.h"
#include "grammar/dfa.h"
#include "grammar/scanner.h"

namespace tacit::grammar {

// A parsed regular expression.
struct Expression {
  enum class Kind : uint8_t { kCharacter, kSequence, kChoice, kRepeat, kStart, kEnd };

  Kind kind = Kind::kCharacter;
  CharSet characters;
  std::vector<Expression> parts;
  Bounds repeats;
};

// The part of a text that has to match.
enum class Span : uint8_t { kWhole, kPrefix, kAnywhere };

Dfa determinise(const Expression& expression, Span span, Budget& budget);

}  // namespace tacit::grammar
