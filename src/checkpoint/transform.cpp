#include "checkpoint/transform.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

namespace tacit {
namespace {

class TransformedRows final : public RowSource {
 public:
  TransformedRows(Tensor tensor, float (*transform)(float))
      : tensor_(std::move(tensor)), transform_(transform) {}

  void read(int64_t first, int64_t count, std::byte* out) const override {
    std::vector<float> values(count * tensor_.shape.back());
    tensor_.decode_rows(first, values);
    std::ranges::transform(values, values.begin(), transform_);
    std::memcpy(out, values.data(), values.size() * sizeof(float));
  }

  void advise(int64_t first, int64_t count, PageAdvice advice) const override {
    tensor_.advise_rows(first, count, advice);
  }

 private:
  Tensor tensor_;
  float (*transform_)(float);
};

}  // namespace

Tensor transform_values(const Tensor& tensor, float (*transform)(float)) {
  return {.name = tensor.name,
          .shape = tensor.shape,
          .file = tensor.file,
          .source = std::make_shared<TransformedRows>(tensor, transform)};
}

}  // namespace tacit
