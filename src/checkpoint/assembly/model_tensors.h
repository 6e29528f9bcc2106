#pragma once

#include <string>
#include <string_view>

#include "checkpoint/model_config.h"
#include "checkpoint/safetensors/quantisation.h"
#include "checkpoint/tensor_table.h"

// The tensor that a model asks for, by GGUF's name and in `shape`, out of those that its files
// have.
namespace tacit {

Tensor assemble_from_gguf(const TensorTable& tensors, const ModelConfig& config,
                          std::string_view name, const Shape& shape);

// How the tensors of a safetensors model are stored.
struct SafetensorsLayout {
  std::string prefix;  // of every name, where the language model is a part of a larger one
  Quantisation quantisation;
};

Tensor assemble_from_safetensors(const TensorTable& tensors, const SafetensorsLayout& layout,
                                 const ModelConfig& config, std::string_view name,
                                 const Shape& shape);

}  // namespace tacit
