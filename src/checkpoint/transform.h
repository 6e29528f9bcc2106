#pragma once

#include "checkpoint/tensor.h"

namespace tacit {

// An F32 tensor with `transform` of each value.
Tensor transform_values(const Tensor& tensor, float (*transform)(float));

}  // namespace tacit
