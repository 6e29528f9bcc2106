#pragma once

#include "checkpoint/assembly/model_tensors.h"

// Weights that the settings would leave unused, or use for something else. A model would load from
// them and give other answers. Each check throws an Error that names the tensor.
namespace tacit {

// Only multi-token-prediction layers may follow the last layer, and none may come before it.
void check_layer_count(const TensorTable& tensors, const TensorLayout& layout,
                       const ModelConfig& config);

// Biases, head norms and shared experts.
void check_optional_weights(const TensorTable& tensors, const TensorLayout& layout,
                            const ModelConfig& config);

}  // namespace tacit
