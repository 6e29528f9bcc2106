#pragma once

#include "chat/jinja/arguments.h"
#include "chat/jinja/value.h"

namespace tacit::jinja {

// Python's `pattern % values`.
Text format_percent(const Text& pattern, const Value& values);

// Python's `pattern.format(...)`, for fields that are a plain name, a number or empty.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace tacit::jinja
