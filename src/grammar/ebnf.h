#pragma once

#include <string_view>

#include "grammar/speller.h"

namespace tacit::grammar {

// Adds a grammar in the notation that llama.cpp calls GBNF, and returns its rule `root`.
NodeId add_ebnf(std::string_view source, Speller& speller);

}  // namespace tacit::grammar
