#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/tensor.h"

namespace tacit {

// The tensors of all a model's files, by the names that those files use. Every failure is an Error
// that names the file.
class TensorTable {
 public:
  // `model` is blamed for a tensor that no file holds.
  explicit TensorTable(std::filesystem::path model) : model_(std::move(model)) {}

  // Adds one file's tensors. No name may occur twice.
  void add(std::vector<Tensor> tensors);

  int64_t size() const { return std::ssize(tensors_); }
  bool has(std::string_view name) const { return tensors_.contains(name); }

  // Pairs of a name and a tensor, sorted by name.
  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }

  const Tensor& get(std::string_view name) const;

  // It must also be of a WeightType.
  const Tensor& get(std::string_view name, const Shape& shape) const;

  // From now on, `watcher` is told of each tensor that get() finds.
  void watch(std::function<void(const Tensor&)> watcher) { watcher_ = std::move(watcher); }

 private:
  std::filesystem::path model_;
  std::map<std::string, Tensor, std::less<>> tensors_;
  std::function<void(const Tensor&)> watcher_;
};

// Throws an Error that reads "FILE: tensor NAME PROBLEM".
[[noreturn]] void reject_tensor(const Tensor& tensor, std::string_view problem);

void require_shape(const Tensor& tensor, const Shape& shape);

// Its data must be of the size, `bytes`, that its type and shape give.
void require_size(const Tensor& tensor, int64_t bytes);

// The values of a small tensor of scales, which must number `count` and be finite.
std::vector<float> read_factors(const TensorTable& tensors, std::string_view name, int64_t count);

}  // namespace tacit
