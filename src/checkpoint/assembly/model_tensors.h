#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/assembly/tensor_names.h"

// From the tensors that a model asks for to those that its files have, and back.
namespace tacit {

struct TensorLayout {
  FileFormat format = FileFormat::kGguf;
  std::span<const ModuleName> names;  // the family's own, which go before the usual ones
  std::string prefix;  // of every name, where the language model is a part of a larger one
  Quantisation quantisation;
};

// `name` is as a model gives it, such as "blk.0.attn_q.weight".
Tensor assemble_tensor(const TensorTable& tensors, const TensorLayout& layout,
                       const ModelConfig& config, std::string_view name, const Shape& shape);

// One of `roles`, for a tensor as its file names it, in a model of so many `layers`.
std::string_view stored_tensor_role(const TensorLayout& layout, int64_t layers,
                                    std::string_view name);

}  // namespace tacit
