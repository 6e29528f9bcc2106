#pragma once

#include <optional>

#include "grammar/spec.h"
#include "server/field.h"

// The fields that demand a shape of the answer. Each function gives nothing for free text.
namespace tacit {

// An object such as {"type": "json_schema", "schema": ...}, in the spelling of any of the APIs.
std::optional<GrammarSpec> read_format(const Field& format);

// `response_format`, or vLLM's `structured_outputs` and its older `guided_` fields.
std::optional<GrammarSpec> read_output_format(const Field& body);

}  // namespace tacit
