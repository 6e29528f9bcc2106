#pragma once

#include <cstdint>

namespace tacit {

using TokenId = int32_t;

}  // namespace tacit
