#pragma once

#include <string_view>

#include "grammar/speller.h"

namespace tacit::grammar {

// Adds a grammar in the notation that llama.cpp calls GBNF, and returns its rule `root`.
NodeId add_ebnf(std::string_view source, Speller& speller);

// Whether its first rule is written as in GBNF, rather than as in Lark.
bool is_ebnf(std::string_view source, Budget& budget);

}  // namespace tacit::grammar
