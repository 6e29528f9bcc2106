#pragma once

#include "backend/backend.h"

namespace tacit {

// Runs products, sparse latent attention and experts of a few rows on `unused`, a new back end, and
// throws an Error if a result strays from the reference's. It catches a card or a compiler on which
// the kernels go wrong outright, and takes a few hundredths of a second.
void self_test(Backend& unused);

}  // namespace tacit
