#include "cli/inventory.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "backend/backend.h"
#include "backend/create.h"
#include "base/error.h"
#include "base/files.h"
#include "checkpoint/assembly/integers.h"
#include "checkpoint/assembly/quantised_matrix.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/shards.h"
#include "checkpoint/settings.h"
#include "checkpoint/stored_tensor.h"
#include "models/runner.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// Each is well above what a whole real model has.
constexpr size_t kMaxMissing = 4096;
constexpr int64_t kMaxMissingVector = 1 << 15;

// How safetensors stores a quantised matrix: its values, packed into elements of an ordinary type,
// beside other tensors of the same module that hold its scales.
struct Packing {
  std::string name;
  int64_t element_bits = 1;
  int64_t weight_bits = 1;
};

Packing packing_of(const Tensor& codes, const TensorTable& tensors) {
  const std::string_view type = type_name(codes);
  if (is_mxfp4(tensors, codes)) return {"MXFP4", 8, 4};
  if (type == "U8") return {"NVFP4", 8, 4};
  if (type != "I32") return {std::string(type == "F8_E4M3" ? "FP8" : type)};
  const int64_t bits = packed_integer_bits(tensors, codes);
  return {"INT" + std::to_string(bits), 32, bits};
}

// The matrix whose scales `tensor` holds, if it holds any.
const Tensor* scaled_matrix(const Tensor& tensor, const TensorTable& tensors) {
  if (tensor.name.ends_with("bias") || tensor.name.ends_with("tid2eid")) return nullptr;
  const std::string module = tensor.name.substr(0, tensor.name.rfind('.') + 1);
  for (const char* leaf : {"weight", "weight_packed", "qweight"}) {
    const std::string name = module + leaf;
    if (name != tensor.name && tensors.has(name)) return &tensors.get(name);
  }
  return nullptr;
}

// A GGUF states no sizes, so a tensor of a type that is not known reaches to the next one.
std::map<const Tensor*, int64_t> measure_tensors(const TensorTable& tensors) {
  std::set<const std::byte*> bounds;
  for (const auto& [name, tensor] : tensors) {
    bounds.insert({tensor.data.data(), std::to_address(tensor.file->bytes().end())});
  }
  std::map<const Tensor*, int64_t> sizes;
  for (const auto& [name, tensor] : tensors) {
    const bool is_unsized = tensor.data.empty() && !tensor.foreign_type.empty() &&
                            std::ranges::count(tensor.shape, 0) == 0 &&
                            tensor.data.data() < std::to_address(tensor.file->bytes().end());
    sizes[&tensor] = is_unsized ? *bounds.upper_bound(tensor.data.data()) - tensor.data.data()
                                : std::ssize(tensor.data);
  }
  return sizes;
}

void count_tensor(const Tensor& tensor, int64_t bytes, const TensorTable& tensors,
                  std::string_view role, Inventory& inventory) {
  const Tensor* matrix = scaled_matrix(tensor, tensors);
  const Tensor& codes = matrix != nullptr ? *matrix : tensor;
  const Packing packing = inventory.format == "GGUF" ? Packing{std::string(type_name(codes))}
                                                     : packing_of(codes, tensors);
  int64_t weights = matrix == nullptr ? packing.element_bits : 0;
  for (const int64_t extent : tensor.shape) weights *= extent;
  weights /= packing.weight_bits;
  // Nothing vouches for the shape of a type that is not known.
  if (weights > 8 * bytes) weights = 0;
  for (TensorTotals* totals : {&inventory.total, &inventory.by_type[packing.name],
                               &inventory.by_role[std::string(role)]}) {
    ++totals->tensors;
    totals->weights += weights;
    totals->bytes += bytes;
  }
}

std::vector<Inventory::Shard> list_shards(const TensorTable& tensors) {
  std::map<std::string, int64_t> counts;
  for (const auto& [name, tensor] : tensors) ++counts[tensor.file->path().native()];
  if (const std::optional<ShardName> name = parse_shard_name(counts.begin()->first)) {
    for (int64_t number = 1; number <= name->count; ++number) {
      counts.try_emplace(name->sibling(number), 0);  // the first often has only the metadata
    }
  }
  std::vector<Inventory::Shard> shards;
  shards.reserve(counts.size());
  for (const auto& [path, count] : counts) {
    shards.push_back({path, static_cast<int64_t>(fs::file_size(path)), count});
  }
  return shards;
}

// Asks the checkpoint for each tensor that a model declares, notes those that fail, and gives the
// model zeros either way. So the model's own code says what it needs, and no weight is read.
class Survey final : public ModelSource {
 public:
  Survey(const Checkpoint& checkpoint, std::vector<Inventory::Missing>& missing)
      : checkpoint_(checkpoint), missing_(missing) {}

  const ModelConfig& config() const override { return checkpoint_.config(); }

  Tensor tensor(std::string_view name, const Shape& shape) const override {
    Tensor zeros = zero_tensor(name, shape);
    try {
      if (asked_.insert(zeros.name).second) checkpoint_.tensor(name, shape);
    } catch (const Error& error) {
      // A model's vectors take memory even here, so absurd settings must not get far.
      const bool vast = shape.size() == 1 && shape[0] > kMaxMissingVector;
      if (vast || missing_.size() == kMaxMissing) throw;
      missing_.push_back({zeros.name, shape, error.what()});
    }
    return zeros;
  }

  std::vector<int64_t> integers(std::string_view name, const Shape& shape) const override {
    try {
      return checkpoint_.integers(name, shape);
    } catch (const Error& error) {
      if (shape[0] * shape.back() > kMaxMissingTable || missing_.size() == kMaxMissing) throw;
      if (asked_.emplace(name).second) missing_.push_back({std::string(name), shape, error.what()});
    }
    return placeholder_integers(name, shape);
  }

 private:
  static constexpr int64_t kMaxMissingTable = 1 << 24;

  const Checkpoint& checkpoint_;
  std::vector<Inventory::Missing>& missing_;
  mutable std::set<std::string> asked_;
};

ModelRunner declare_model(const ModelSource& source, CacheType type) {
  BackendOptions options;
  options.threads = 1;
  options.cache_type = type;
  return {source, create_backend(options), {.rows = 1, .output_rows = 1}};
}

// Nothing if its tensors cannot be listed either.
std::optional<Inventory> list_unsupported(const fs::path& path, const std::string& problem) {
  try {
    const auto [architecture, layout, tensors] = read_stored_model(path);
    Inventory inventory{.format = layout.format == FileFormat::kGguf ? "GGUF" : "safetensors",
                        .problem = problem,
                        .config = {.architecture = architecture},
                        .shards = list_shards(tensors)};
    const std::vector<LayerConfig> any_layers(kCount.max);
    for (const auto& [tensor, bytes] : measure_tensors(tensors)) {
      count_tensor(*tensor, bytes, tensors, stored_tensor_role(layout, any_layers, tensor->name),
                   inventory);
    }
    return inventory;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Inventory list_supported(Checkpoint& checkpoint) {
  TensorTable& tensors = checkpoint.stored_tensors();
  Inventory inventory{.format = checkpoint.is_gguf() ? "GGUF" : "safetensors",
                      .config = checkpoint.config(),
                      .has_chat_template = checkpoint.chat_format().template_source.has_value(),
                      .shards = list_shards(tensors)};
  for (const auto& [tensor, bytes] : measure_tensors(tensors)) {
    count_tensor(*tensor, bytes, tensors, checkpoint.role_of(tensor->name), inventory);
  }

  std::unordered_set<const Tensor*> used;
  tensors.watch([&](const Tensor& tensor) { used.insert(&tensor); });
  const Survey survey(checkpoint, inventory.missing);
  const ModelRunner model = declare_model(survey, CacheType::kAuto);
  inventory.cache_bytes_per_token = model.cache_bytes_per_slot();
  inventory.state_bytes_per_sequence = model.backend().state_bytes();
  inventory.fp8_cache_bytes_per_token =
      declare_model(survey, CacheType::kFp8).cache_bytes_per_slot();
  for (const auto& [name, tensor] : tensors) {
    // The config has taken in rope's divisors.
    if (used.contains(&tensor) || name == "rope_freqs.weight") continue;
    inventory.unused.push_back(
        {name, std::string(checkpoint.role_of(name)), std::ssize(tensor.data)});
  }
  return inventory;
}

}  // namespace

Inventory take_inventory(const fs::path& path, std::string_view overrides) {
  std::optional<Checkpoint> checkpoint;
  try {
    checkpoint.emplace(Checkpoint::open(path, overrides));
  } catch (const Error& error) {
    if (auto inventory = list_unsupported(path, error.what())) return *std::move(inventory);
    throw;
  }
  return list_supported(*checkpoint);
}

}  // namespace tacit
