#include "models/weights.h"

#include <utility>
#include <vector>

#include "checkpoint/model_source.h"

namespace tacit {

Weights::Weights(const ModelSource& source, Backend& backend, std::string prefix)
    : source_(source), backend_(backend), prefix_(std::move(prefix)) {}

Weights Weights::layer(int64_t index) const {
  return {source_, backend_, "blk." + std::to_string(first_layer_ + index) + "."};
}

Weights Weights::from_layer(int64_t first) const {
  Weights later = *this;
  later.first_layer_ += first;
  return later;
}

const Matrix* Weights::matrix(std::string_view name, const Shape& shape, MatrixUse use) const {
  const Tensor tensor = source_.tensor(prefix_ + std::string(name) + ".weight", shape);
  return backend_.declare_matrix(tensor, use);
}

Vector Weights::vector(std::string_view name, int64_t size) const {
  return upload(prefix_ + std::string(name) + ".weight", size);
}

Vector Weights::bias(std::string_view name, int64_t size) const {
  return upload(prefix_ + std::string(name) + ".bias", size);
}

Vector Weights::upload(const std::string& full_name, int64_t size) const {
  const Tensor tensor = source_.tensor(full_name, {size});
  std::vector<float> values(size);
  tensor.decode_rows(0, values);
  return backend_.upload(values);
}

}  // namespace tacit
