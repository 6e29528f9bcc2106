#include "checkpoint/tensor_table.h"

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/stored_tensor.h"

namespace tacit {

void TensorTable::add(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    if (has(tensor.name)) {
      const MappedFile& earlier = *get(tensor.name).file;
      if (&earlier == tensor.file.get()) reject_tensor(tensor, "occurs twice");
      reject_tensor(tensor, fmt::format("is also in {}; the two files are not parts of one model",
                                        earlier.path().string()));
    }
    std::string name = tensor.name;
    tensors_.emplace(std::move(name), std::move(tensor));
  }
}

const Tensor& TensorTable::get(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail("{}: tensor {} is missing", model_.string(), name);
  if (watcher_) watcher_(found->second);
  return found->second;
}

const Tensor& TensorTable::get(std::string_view name, const Shape& shape) const {
  const Tensor& tensor = get(name);
  if (tensor.shape != shape) {
    reject_tensor(tensor, fmt::format("has shape {}, expected {}", shape_text(tensor.shape),
                                      shape_text(shape)));
  }
  return tensor;
}

void reject_tensor(const Tensor& tensor, std::string_view problem) {
  fail("{}: tensor {} {}", tensor.file->path().string(), tensor.name, problem);
}

}  // namespace tacit
