#pragma once

#include <cstdint>

#include "engine/generation.h"

namespace tacit {

// Throws an Error that names the field, unless the request can be served.
void validate(const GenerationRequest& request, int64_t max_model_len, int64_t vocabulary);

}  // namespace tacit
