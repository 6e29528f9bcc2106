#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/tensor.h"

// The checks that GGUF and safetensors files have in common. Each throws an Error that names the
// file.
namespace tacit {

// What a file's header claims about a tensor. None of it is trusted.
struct StoredTensor {
  std::string name;
  std::string type_name;
  Shape shape;
  uint64_t offset = 0;  // from the start of the file's data
  uint64_t size = 0;    // in bytes, where the header states it
};

// Finds the tensor's bytes in `file`, whose data begins `data_start` bytes in. A type that is
// no WeightType is no error yet, since the model may never use the tensor.
Tensor map_tensor(StoredTensor stored, const std::shared_ptr<const MappedFile>& file,
                  uint64_t data_start);

// `tensors` are those of one file.
void reject_overlaps(std::span<const Tensor> tensors);

// As its file spells it.
std::string_view type_name(const Tensor& tensor);

// Such as "[640, 128]".
std::string shape_text(const Shape& shape);

}  // namespace tacit
