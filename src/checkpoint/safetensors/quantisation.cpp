#include "checkpoint/safetensors/quantisation.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "checkpoint/json_file.h"
#include "checkpoint/safetensors/config.h"
#include "checkpoint/settings.h"

namespace tacit {
namespace {

[[noreturn]] void reject_scheme(const JsonObject& json, std::string_view key,
                                std::string_view scheme) {
  json.reject(key, fmt::format("asks for {} weights, which are not supported (only "
                               "FP8, MXFP8, MXFP4, NVFP4, and INT4 or INT8 by AWQ, GPTQ, AutoRound "
                               "or compressed-tensors); use a GGUF or BF16 copy",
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

void read_fp8(const JsonObject& json, Quantisation& quantisation) {
  constexpr std::string_view kKey = "weight_block_size";
  require_setting<std::string>(json, "fmt", "e4m3");
  quantisation.fp8 = true;
  if (json.has(kKey)) quantisation.fp8_tile = read_tile(json, kKey);
}

void read_compressed_fp8(const JsonObject& weights, Quantisation& quantisation) {
  constexpr std::string_view kKey = "block_structure";
  const int64_t bits = weights.find<int64_t>("num_bits").value_or(8);
  if (bits != 8) reject_scheme(weights, "num_bits", fmt::format("FP{}", bits));
  quantisation.fp8 = true;
  const std::string strategy = weights.find<std::string>("strategy").value_or("tensor");
  if (strategy == "tensor" || strategy == "channel") return;
  if (strategy != "block") reject_scheme(weights, "strategy", strategy + "-scaled FP8");
  const std::vector<int64_t> tile = read_tile(weights, kKey);
  if (!quantisation.fp8_tile.empty() && quantisation.fp8_tile != tile) {
    weights.reject(kKey, "differs from that of another group, which is not supported");
  }
  quantisation.fp8_tile = tile;
}

// Those of one kind differ only in their activations, which tacit never rounds by a file's scales.
void read_modelopt_algorithm(const JsonObject& settings, Quantisation& quantisation) {
  // A model may use ModelOpt for its cache alone.
  const auto algorithm = settings.find<std::string>("quant_algo");
  if (algorithm == "NVFP4" || algorithm == "W4A16_NVFP4") {
    quantisation.nvfp4 = true;
  } else if (algorithm == "FP8" || algorithm == "FP8_PER_CHANNEL_PER_TOKEN") {
    quantisation.fp8 = true;
  } else if (algorithm == "FP8_PB_WO" || algorithm == "FP8_BLOCK_SCALES") {
    quantisation.fp8 = true;
    quantisation.fp8_tile = {128, 128};
  } else if (algorithm == "MXFP4" || algorithm == "W4A8_MXFP4_FP8") {
    quantisation.mxfp4 = true;
  } else if (algorithm && algorithm != "MXFP8") {
    reject_scheme(settings, "quant_algo", *algorithm);
  }
}

void read_modelopt(const JsonObject& json, Quantisation& quantisation) {
  const JsonObject settings = json.find<JsonObject>("quantization").value_or(json);
  if (settings.find<std::string>("quant_algo") != "MIXED_PRECISION") {
    return read_modelopt_algorithm(settings, quantisation);
  }
  const auto layers = settings.find<JsonObject>("quantized_layers");
  for (const std::string& name : layers ? layers->keys() : std::vector<std::string>{}) {
    read_modelopt_algorithm(layers->get<JsonObject>(name), quantisation);
  }
}

void add_integers(const JsonObject& json, std::string_view bits_key, int64_t group, bool symmetric,
                  Quantisation& quantisation) {
  const int64_t bits = json.get<int64_t>(bits_key);
  if (bits != 4 && bits != 8) reject_scheme(json, bits_key, fmt::format("INT{}", bits));
  if (bits == 8 && !symmetric) reject_scheme(json, bits_key, "asymmetric INT8");
  const bool is_first = quantisation.integer_groups.empty();
  quantisation.integer_bits = is_first ? bits : std::min(bits, quantisation.integer_bits);
  quantisation.integer_groups.push_back(group);
  quantisation.symmetric |= symmetric;
}

void read_compressed_integers(const JsonObject& weights, Quantisation& quantisation) {
  // The other orders were undone before the weights were saved.
  const std::string order =
      weights.has_string("actorder") ? weights.get<std::string>("actorder") : "";
  if (order == "group" || order == "dynamic") reject_scheme(weights, "actorder", "reordered INT4");
  const std::optional<std::string> strategy = weights.find<std::string>("strategy");
  if (strategy && strategy != "channel" && strategy != "group") {
    reject_scheme(weights, "strategy", *strategy + "-scaled integer");
  }
  const bool whole_rows = strategy == "channel" || weights.find<int64_t>("group_size") == -1;
  add_integers(weights, "num_bits",
               whole_rows ? kWidth.max : read_size(weights, "group_size", kWidth),
               weights.find<bool>("symmetric").value_or(true), quantisation);
}

std::string in_lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
  return text;
}

// Where the key is absent, each library takes the first of its layouts.
QweightLayout read_qweight_layout(const JsonObject& json, const std::string& method) {
  using enum QweightLayout;
  std::string_view key = json.has("checkpoint_format") ? "checkpoint_format" : "format";
  std::vector<std::pair<std::string, QweightLayout>> layouts{{"gptq", kGptqLessOne},
                                                             {"gptq_v2", kGptq}};
  if (method == "awq") {
    key = "version";
    layouts = {{"gemm", kAwq}};
  } else if (method != "gptq") {
    key = json.has("packing_format") ? "packing_format" : "backend";
    layouts = {{"auto", kGptqLessOne},
               {"auto_round:auto_gptq", kGptqLessOne},
               {"auto_round:gptq", kGptqLessOne},
               {"auto_round", kGptq},
               {"auto_round:gptqmodel", kGptq},
               {"auto_round:auto_awq", kAwq},
               {"auto_round:awq", kAwq}};
  }
  const std::string name =
      in_lower_case(json.find<std::string>(key).value_or(layouts.front().first));
  for (const auto& [known, layout] : layouts) {
    if (name == known) return layout;
  }
  reject_scheme(json, key, fmt::format("{} ({})", method, name));
}

// AWQ, GPTQ and AutoRound. Modules may differ in their bits and groups, which their shapes show.
void read_qweights(const JsonObject& json, const std::string& method, Quantisation& quantisation) {
  quantisation.qweight = read_qweight_layout(json, method);
  if (json.find<bool>("desc_act") == true && json.find<bool>("static_groups") != true) {
    reject_scheme(json, "desc_act", "reordered GPTQ");
  }
  if (json.find<bool>("zero_point") == false) {
    reject_scheme(json, "zero_point", "AWQ without zero points");
  }
  if (const std::string type = json.find<std::string>("data_type").value_or("int");
      !type.starts_with("int")) {
    reject_scheme(json, "data_type", fmt::format("{} ({})", method, type));
  }
  const bool whole_rows = json.get<int64_t>("group_size") == -1;
  add_integers(json, "bits", whole_rows ? kWidth.max : read_size(json, "group_size", kWidth),
               json.find<bool>("sym").value_or(method != "awq"), quantisation);
}

void read_compressed_tensors(const JsonObject& json, Quantisation& quantisation) {
  if (const auto transforms = json.find<JsonObject>("transform_config");
      transforms && !transforms->keys().empty()) {
    reject_scheme(json, "transform_config", "rotated");
  }
  if (const auto sparsity = json.find<JsonObject>("sparsity_config")) {
    const std::string format = sparsity->find<std::string>("format").value_or("dense");
    if (format != "dense") reject_scheme(*sparsity, "format", format);
  }
  const auto groups = json.find<JsonObject>("config_groups");
  for (const std::string& name : groups ? groups->keys() : std::vector<std::string>{}) {
    const auto group = groups->get<JsonObject>(name);
    const auto weights = group.find<JsonObject>("weights");
    if (!weights) continue;
    const JsonObject& formatted = group.has("format") ? group : json;
    const auto format = formatted.get<std::string>("format");
    if (format == "pack-quantized" || format == "int-quantized") {
      read_compressed_integers(*weights, quantisation);
    } else if (format == "float-quantized" ||
               (format == "naive-quantized" && weights->find<std::string>("type") == "float")) {
      read_compressed_fp8(*weights, quantisation);
    } else if (format == "nvfp4-pack-quantized") {
      quantisation.nvfp4 = true;
    } else if (format == "mxfp4-pack-quantized") {
      quantisation.mxfp4 = true;
    } else if (format != "mxfp8-quantized") {
      reject_scheme(formatted, "format", format);
    }
  }
}

}  // namespace

Quantisation read_quantisation(const JsonObject& config) {
  constexpr std::string_view kKey = "quantization_config";
  const JsonObject owner = config.has(kKey) ? config : language_config(config);
  Quantisation quantisation;
  read_modelopt(JsonObject::read_if_present(config.path().parent_path() / "hf_quant_config.json"),
                quantisation);
  const auto json = owner.find<JsonObject>(kKey);
  if (!json) return quantisation;

  const std::string method = json->find<std::string>("quant_method").value_or("");
  if (method == "fp8" || method == "fbgemm_fp8") {
    read_fp8(*json, quantisation);
    // DeepSeek-V4's experts are narrower than the rest, and NVIDIA's copy has them in NVFP4.
    const JsonObject& typed = json->has("expert_dtype") ? *json : owner;
    quantisation.mxfp4 |= typed.find<std::string>("expert_dtype") == "fp4";
    read_modelopt(*json, quantisation);
  } else if (method == "compressed-tensors") {
    read_compressed_tensors(*json, quantisation);
  } else if (method == "awq" || method == "gptq" || method.ends_with("auto-round")) {
    read_qweights(*json, method, quantisation);
  } else if (method.starts_with("modelopt") || json->has("quant_algo") ||
             json->has("quantization")) {
    read_modelopt(*json, quantisation);
  } else if (method != "mxfp8") {
    reject_scheme(owner, kKey, method.empty() ? "unnamed quantised" : method);
  }
  return quantisation;
}

}  // namespace tacit
