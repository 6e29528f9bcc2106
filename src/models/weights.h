#pragma once

#include <string>
#include <string_view>

#include "backend/backend.h"

namespace tacit {

class ModelSource;

// How a model declares its weights: by GGUF name, without ".weight", and by shape. A tensor that is
// missing or has another shape throws an Error.
class Weights {
 public:
  Weights(const ModelSource& source, Backend& backend, std::string prefix = "");

  // The weights of one layer.
  Weights layer(int64_t index) const;

  // The same weights, with layer `first` as layer 0.
  Weights from_layer(int64_t first) const;

  const Matrix* matrix(std::string_view name, const Shape& shape,
                       MatrixUse use = MatrixUse::kProduct) const;
  Vector vector(std::string_view name, int64_t size) const;
  Vector bias(std::string_view name, int64_t size) const;

  Backend& backend() const { return backend_; }

 private:
  Vector upload(const std::string& full_name, int64_t size) const;

  const ModelSource& source_;
  Backend& backend_;
  std::string prefix_;
  int64_t first_layer_ = 0;
};

}  // namespace tacit
