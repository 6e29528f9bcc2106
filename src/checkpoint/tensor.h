#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/weight_type.h"

namespace tacit {

class MappedFile;

// Dimensions, outermost first: a matrix is {outputs, inputs}.
using Shape = std::vector<int64_t>;

// A tensor as it lies in a checkpoint.
struct Tensor {
  std::string name;  // as its file spells it
  WeightType type = WeightType::kF32;
  Shape shape;
  std::span<const std::byte> data;
  std::shared_ptr<const MappedFile> file;  // holds `data`; null when that is ordinary memory
};

}  // namespace tacit
