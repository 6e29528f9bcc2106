#pragma once

#include <string>

#include "checkpoint/safetensors/quantisation.h"
#include "checkpoint/tensor_table.h"

namespace tacit {

// The weights of `module`, such as "model.layers.0.mlp.up_proj", in a safetensors model: plain, or
// joined with their scales. `shape` is {outputs, inputs}, and the model has `siblings` such
// matrices side by side, counting this one.
Tensor read_module_matrix(const TensorTable& tensors, const Quantisation& quantisation,
                          const std::string& module, const Shape& shape, int64_t siblings = 1);

// Whether a matrix of a safetensors model holds the codes of MXFP4.
bool is_mxfp4(const TensorTable& tensors, const Tensor& codes);

// The bits of each weight in a matrix of I32 words, as far as the tensors beside it tell.
int64_t packed_integer_bits(const TensorTable& tensors, const Tensor& codes);

}  // namespace tacit
