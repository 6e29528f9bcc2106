#include "models/weights.h"

#include <fmt/core.h>

#include <utility>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace tacit {

Weights::Weights(const Checkpoint& checkpoint, Backend& backend, std::string prefix)
    : checkpoint_(checkpoint), backend_(backend), prefix_(std::move(prefix)) {}

Weights Weights::layer(int64_t index) const {
  return {checkpoint_, backend_, fmt::format("blk.{}.", index)};
}

const Matrix* Weights::matrix(std::string_view name, const Shape& shape, MatrixUse use) const {
  const Tensor& tensor = checkpoint_.tensor(fmt::format("{}{}.weight", prefix_, name), shape);
  return backend_.declare_matrix(tensor, use);
}

Vector Weights::vector(std::string_view name, int64_t size) const {
  return upload(fmt::format("{}{}.weight", prefix_, name), size);
}

Vector Weights::bias(std::string_view name, int64_t size) const {
  return upload(fmt::format("{}{}.bias", prefix_, name), size);
}

Vector Weights::upload(const std::string& full_name, int64_t size) const {
  const Tensor& tensor = checkpoint_.tensor(full_name, {size});
  std::vector<float> values(size);
  decode_weights(tensor.type, tensor.data.data(), values);
  return backend_.upload(values);
}

}  // namespace tacit
