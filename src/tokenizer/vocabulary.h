#pragma once

#include <string>
#include <vector>

#include "base/token.h"

namespace tacit {

// Everything that defines a tokenizer, whichever file it came from.
struct Vocabulary {};

}  // namespace tacit
