#pragma once

#include <nlohmann/json_fwd.hpp>

#include "chat/jinja/value.h"

namespace tacit::jinja {

// Every string, keys included, is user text. Throws an Error if `json` is nested too deeply.
Value from_request(const nlohmann::ordered_json& json);

}  // namespace tacit::jinja
