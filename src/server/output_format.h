#pragma once

#include <optional>

#include "grammar/spec.h"
#include "server/field.h"

// The fields that demand a shape of the answer. Each function gives nothing for free text.
namespace tacit {

// What `response_format`, vLLM's fields or `own` ask of the answer. `own` is the field in which
// another API gives a format, shaped like `response_format` with or without its `json_schema`.
std::optional<GrammarSpec> read_output_format(const Field& body, const Field& own = {});

}  // namespace tacit
