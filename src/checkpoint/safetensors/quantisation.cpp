#include "checkpoint/safetensors/quantisation.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/json_file.h"
#include "checkpoint/safetensors/config.h"
#include "checkpoint/settings.h"

namespace tacit {
namespace {

[[noreturn]] void reject_scheme(const JsonObject& json, std::string_view key,
                                std::string_view scheme) {
  json.reject(key, fmt::format("asks for {} weights, which are not supported (only block-scaled "
                               "FP8, NVFP4 and compressed-tensors' INT4); use a GGUF or BF16 copy",
                               scheme));
}

std::vector<int64_t> read_tile(const JsonObject& json, std::string_view key) {
  auto tile = json.get<std::vector<int64_t>>(key);
  const auto fits = [](int64_t side) { return side >= kWidth.min && side <= kWidth.max; };
  if (tile.size() != 2 || !std::ranges::all_of(tile, fits)) {
    json.reject(key, "must be a number of rows and a number of columns");
  }
  return tile;
}

Quantisation read_fp8(const JsonObject& json) {
  constexpr std::string_view kKey = "weight_block_size";
  require_setting<std::string>(json, "fmt", "e4m3");
  if (!json.has(kKey)) {
    reject_scheme(json, "quant_method", "fp8 without a weight_block_size, so per-tensor");
  }
  return {.fp8_tile = read_tile(json, kKey)};
}

void read_compressed_fp8(const JsonObject& weights, Quantisation& quantisation) {
  constexpr std::string_view kKey = "block_structure";
  const std::vector<int64_t> tile = read_tile(weights, kKey);
  if (!quantisation.fp8_tile.empty() && quantisation.fp8_tile != tile) {
    weights.reject(kKey, "differs from that of another group, which is not supported");
  }
  quantisation.fp8_tile = tile;
}

// The two differ only in their activations, which tacit never rounds to FP4.
void check_modelopt(const JsonObject& json) {
  const JsonObject settings = json.find<JsonObject>("quantization").value_or(json);
  // A model may use ModelOpt for its cache alone.
  const auto algorithm = settings.find<std::string>("quant_algo");
  if (algorithm && algorithm != "NVFP4" && algorithm != "W4A16_NVFP4") {
    reject_scheme(settings, "quant_algo", *algorithm);
  }
}

void read_int4(const JsonObject& weights, Quantisation& quantisation) {
  const int64_t bits = weights.get<int64_t>("num_bits");
  if (bits != 4) reject_scheme(weights, "num_bits", fmt::format("INT{}", bits));
  if (!weights.find<bool>("symmetric").value_or(true)) {
    reject_scheme(weights, "symmetric", "asymmetric INT4");
  }
  // The other orders were undone before the weights were saved.
  const std::string order =
      weights.has_string("actorder") ? weights.get<std::string>("actorder") : "";
  if (order == "group" || order == "dynamic") reject_scheme(weights, "actorder", "reordered INT4");
  const bool whole_rows = weights.find<std::string>("strategy") == "channel";
  quantisation.int4_groups.push_back(whole_rows ? kWidth.max
                                                : read_size(weights, "group_size", kWidth));
}

Quantisation read_compressed_tensors(const JsonObject& json) {
  if (const auto transforms = json.find<JsonObject>("transform_config");
      transforms && !transforms->keys().empty()) {
    reject_scheme(json, "transform_config", "rotated");
  }
  if (const auto sparsity = json.find<JsonObject>("sparsity_config")) {
    const std::string format = sparsity->find<std::string>("format").value_or("dense");
    if (format != "dense") reject_scheme(*sparsity, "format", format);
  }
  Quantisation quantisation;
  const auto groups = json.find<JsonObject>("config_groups");
  for (const std::string& name : groups ? groups->keys() : std::vector<std::string>{}) {
    const auto group = groups->get<JsonObject>(name);
    const auto weights = group.find<JsonObject>("weights");
    if (!weights) continue;
    const JsonObject& formatted = group.has("format") ? group : json;
    const auto format = formatted.get<std::string>("format");
    if (format == "pack-quantized") {
      read_int4(*weights, quantisation);
    } else if (format == "float-quantized" && weights->find<std::string>("strategy") == "block") {
      read_compressed_fp8(*weights, quantisation);
    } else if (format != "nvfp4-pack-quantized") {
      reject_scheme(formatted, "format", format);
    }
  }
  return quantisation;
}

}  // namespace

Quantisation read_quantisation(const JsonObject& config) {
  constexpr std::string_view kKey = "quantization_config";
  const JsonObject owner = config.has(kKey) ? config : language_config(config);
  check_modelopt(JsonObject::read_if_present(config.path().parent_path() / "hf_quant_config.json"));
  const auto json = owner.find<JsonObject>(kKey);
  if (!json) return {};

  const std::string method = json->find<std::string>("quant_method").value_or("");
  if (method == "fp8") return read_fp8(*json);
  if (method == "compressed-tensors") return read_compressed_tensors(*json);
  if (!method.starts_with("modelopt") && !json->has("quant_algo") && !json->has("quantization")) {
    reject_scheme(owner, kKey, method.empty() ? "unnamed quantised" : method);
  }
  check_modelopt(*json);
  return {};
}

}  // namespace tacit
