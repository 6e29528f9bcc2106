#pragma once

#include <string_view>

#include "grammar/speller.h"

namespace tacit::grammar {

// Adds a grammar in Lark's notation, and returns a rule for its `start`, or else for its first
// rule. There is no lexer: a text is allowed if any division into terminals fits.
NodeId add_lark(std::string_view source, Speller& speller, const Embedding& embedding);

}  // namespace tacit::grammar
