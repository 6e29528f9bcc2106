#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace tacit {

// Members keep their order, since templates print them into prompts.
using Json = nlohmann::ordered_json;

// Parses untrusted text in linear time. Throws an Error if it is not JSON in UTF-8, or is nested
// too deeply for code that recurses over it.
Json parse_json(std::string_view text);

// Compact and on one line. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value);

}  // namespace tacit
