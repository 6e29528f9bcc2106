#pragma once

#include <optional>
#include <string_view>

#include "grammar/dfa.h"

// The values of a schema's "format".
namespace tacit::grammar {

// The strings that have the format, less some rare forms of it, if it is one for strings.
std::optional<Dfa> strings_of_format(std::string_view name, Budget& budget);

// The same for numbers, such as "int32".
std::optional<Dfa> numbers_of_format(std::string_view name, Budget& budget);

}  // namespace tacit::grammar
