#pragma once

#include <chrono>
#include <cstdint>

#include "chat/jinja/syntax.h"

namespace tacit::jinja {

// Runs a template's statements and returns what they print. On an Error, `line` is where it arose.
Text interpret(const Block& body, const Dict& variables, std::chrono::system_clock::time_point now,
               int64_t& line);

}  // namespace tacit::jinja
