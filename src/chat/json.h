#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace tacit {

class Charge;

// Members keep their order, since templates print them into prompts.
using Json = nlohmann::ordered_json;

// Parses untrusted text in linear time. Throws an Error if it is not JSON in UTF-8, has millions of
// values, or is nested too deeply for code that recurses over it. The escape of half a surrogate
// pair, which JavaScript writes for a string that was cut within an emoji, becomes U+FFFD.
Json parse_json(std::string_view text);

// The same. It adds to `memory` what the result takes, and what reading it into a request will.
Json parse_json(std::string_view text, Charge& memory);

std::optional<Json> try_parse_json(std::string_view text);

// For JSON text that arrives in pieces. Takes from `text` all that later pieces cannot affect, and
// returns it with the same mending of surrogates.
std::string take_mended_json(std::string& text, bool is_last);

bool is_json_object(std::string_view text);

// The string that `text` is the JSON for, if it is.
std::optional<std::string> parse_json_string(std::string_view text);

// The object that a call's arguments spell. Models do write arguments that spell none, and their
// clients send those back: they give {"INVALID_JSON": text}.
Json arguments_object(std::string_view text);

// Compact and on one line. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value);

// The inside of the JSON string for `text`, which may be any part of a text in UTF-8.
std::string json_escape(std::string_view text);

inline std::string json_string(std::string_view text) {
  return '"' + json_escape(text) + '"';
}

}  // namespace tacit
