#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "chat/jinja/syntax.h"

namespace tacit::jinja {

// On an Error, `line` is where it lies.
std::unique_ptr<const SyntaxTree> parse(std::string_view source, int64_t& line);

}  // namespace tacit::jinja
