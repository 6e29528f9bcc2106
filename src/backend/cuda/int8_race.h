#pragma once

#include "backend/cuda/products.h"

namespace tacit::cuda {

// On every rank: times a product by a square matrix of `width`, in both ways. The time in int8
// includes the rounding, and that in BF16 no staging, as a norm does that in passing.
ProductTimes race_int8(Context& context, Products& products, RankGroup& group, WeightType type,
                       int64_t width);

}  // namespace tacit::cuda
