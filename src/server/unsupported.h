#pragma once

#include "server/field.h"

namespace tacit {

// Throws an ApiError for a field that changes the answer elsewhere and cannot do so here, unless it
// has the value that changes nothing.
void refuse_unsupported_fields(const Field& body);

}  // namespace tacit
