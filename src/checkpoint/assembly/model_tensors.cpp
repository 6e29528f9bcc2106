#include "checkpoint/assembly/model_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "checkpoint/assembly/tensor_readers.h"

namespace tacit {
namespace {

std::string_view layers_prefix(FileFormat format) {
  return format == FileFormat::kGguf ? "blk." : "model.layers.";
}

// Takes the "blk.3." or the like off the start of `name`, and returns its number.
std::optional<int64_t> take_layer(std::string_view& name, FileFormat format) {
  const std::string_view prefix = layers_prefix(format);
  if (!name.starts_with(prefix)) return std::nullopt;
  int64_t layer = 0;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), layer);
  name.remove_prefix(std::min(name.find('.', prefix.size()), name.size() - 1) + 1);
  return layer;
}

StoredModule stored_as(const ModuleName& entry, FileFormat format) {
  const StoredModule& stored = entry.in(format);
  return {stored.name.empty() ? entry.module : stored.name,
          stored.read != nullptr ? stored.read : read_as_stored};
}

// A family's entry counts only for the formats that it gives a name in.
template <class Predicate>
const ModuleName* find_module(const TensorLayout& layout, const Predicate& matches) {
  for (const ModuleName& entry : layout.names) {
    if (!entry.in(layout.format).name.empty() && matches(entry)) return &entry;
  }
  const auto usual = std::ranges::find_if(usual_module_names(), matches);
  return usual != usual_module_names().end() ? &*usual : nullptr;
}

void multiply(Tensor& tensor, float factor) {
  if (tensor.scales.empty())
    tensor.scales.assign(tensor.shape.size() == 3 ? tensor.shape[0] : 1, 1);
  for (float& scale : tensor.scales) scale *= factor;
}

}  // namespace

Tensor assemble_tensor(const TensorTable& tensors, const TensorLayout& layout,
                       const ModelConfig& config, std::string_view name, const Shape& shape) {
  std::string layer = layout.prefix;
  if (const std::optional<int64_t> number = take_layer(name, FileFormat::kGguf)) {
    layer += fmt::format("{}{}.", layers_prefix(layout.format), *number);
  }
  const std::string_view module = name.substr(0, name.rfind('.'));
  const ModuleName* entry =
      find_module(layout, [&](const ModuleName& other) { return other.module == module; });
  const StoredModule stored =
      stored_as(entry != nullptr ? *entry : ModuleName{module}, layout.format);
  Tensor tensor = stored.read({.tensors = tensors,
                               .quantisation = layout.quantisation,
                               .config = config,
                               .format = layout.format,
                               .layer = layer,
                               .module = layer + std::string(stored.name),
                               .leaf = name.substr(name.rfind('.') + 1),
                               .shape = shape});
  if (const auto factor = config.factors.find(module); factor != config.factors.end()) {
    multiply(tensor, factor->second);
  }
  return tensor;
}

std::string_view stored_tensor_role(const TensorLayout& layout, int64_t layers,
                                    std::string_view name) {
  if (name.starts_with(layout.prefix)) name.remove_prefix(layout.prefix.size());
  if (take_layer(name, layout.format) >= layers) return roles::kPrediction;
  const ModuleName* entry = find_module(layout, [&](const ModuleName& other) {
    const std::string_view module = stored_as(other, layout.format).name;
    return name.starts_with(module) && (name == module || name[module.size()] == '.');
  });
  return entry != nullptr ? entry->role : roles::kOther;
}

}  // namespace tacit
