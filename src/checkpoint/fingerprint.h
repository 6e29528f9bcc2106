#pragma once

#include <string>

#include "checkpoint/model_config.h"
#include "checkpoint/tensor_table.h"

namespace tacit {

// A hash of the settings, of each tensor's name, type and shape, and of 256 MiB of the weights,
// spread evenly over them: all of a smaller model's. Paths and times play no part.
std::string model_fingerprint(const ModelConfig& config, const TensorTable& tensors);

bool fingerprint_skips_weights(const TensorTable& tensors);

}  // namespace tacit
