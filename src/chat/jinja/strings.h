#pragma once

#include <cstdint>
#include <string_view>

#include "chat/jinja/value.h"

// Python's string algorithms, in linear time and keeping the origin of every character. A negative
// `limit` is no limit.
namespace tacit::jinja {

// The offset of the first or last `needle`, or npos.
size_t find(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last(std::string_view text, std::string_view needle);

enum class Side { kLeft, kRight, kBoth };

// `characters` is a string, or none for white space.
Text strip(const Text& text, const Value& characters, Side side);

// `separator` is a string, or none for runs of white space.
List split(const Text& text, const Value& separator, int64_t limit);
List split_from_right(const Text& text, const Value& separator, int64_t limit);
List split_lines(const Text& text, bool keep_ends);

Text join(const Text& separator, const Value& strings);
Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit);
Text repeat(const Text& text, int64_t count);

// Adds `fill` on the given side until the text has `width` characters.
Text pad(const Text& text, int64_t width, const Text& fill, Side side);

Text lower(const Text& text);
Text upper(const Text& text);
Text capitalize(const Text& text);

// str.title starts a word after anything but a letter; Jinja's filter, after a space, hyphen or
// opening bracket.
Text python_title(const Text& text);
Text jinja_title(const Text& text);

bool is_lowercase(const Text& text);
bool is_uppercase(const Text& text);

// Leaves markup as it is.
Text escape_html(const Text& text);

}  // namespace tacit::jinja
