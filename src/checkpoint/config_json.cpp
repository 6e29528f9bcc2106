#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "checkpoint/config_readers.h"
#include "checkpoint/json_file.h"
#include "checkpoint/rope.h"
#include "checkpoint/settings.h"

namespace tacit {
namespace {

// What transformers takes an absent key to mean.
constexpr float kDefaultRopeTheta = 10000;
constexpr float kDefaultNormEpsilon = 1e-6F;

void scale_rope(const JsonObject& scaling, const ModelConfig& config,
                std::vector<float>& frequencies) {
  const std::string_view key = scaling.has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.find<std::string>(key).value_or("default");
  if (type == "linear") {
    const float factor = read_positive(scaling, "factor");
    for (float& frequency : frequencies) frequency /= factor;
  } else if (type == "llama3") {
    apply_scaling({.factor = read_positive(scaling, "factor"),
                   .low_frequency_factor = read_positive(scaling, "low_freq_factor"),
                   .high_frequency_factor = read_positive(scaling, "high_freq_factor"),
                   .original_context = read_positive(scaling, "original_max_position_embeddings",
                                                     config.context_length)},
                  frequencies);
  } else if (type != "default") {
    scaling.reject(
        key, fmt::format("is {}, which is not supported (only default, linear and llama3)", type));
  }
}

// transformers 5 keeps every setting in rope_parameters. Before it, rope_theta stood at the top
// level, beside rope_scaling.
RopeConfig read_rope(const JsonObject& json, const ModelConfig& config, int64_t dims) {
  require_setting<float>(json, "partial_rotary_factor", 1);
  require_setting(json, "rope_interleaved", false);
  JsonObject theta_source = json;
  std::optional<JsonObject> scaling;
  for (const std::string_view key : {"rope_parameters", "rope_scaling"}) {
    if (!json.has(key)) continue;
    scaling = json.get<JsonObject>(key);
    require_setting<float>(*scaling, "partial_rotary_factor", 1);
    if (scaling->has("rope_theta")) theta_source = *scaling;
  }
  const float theta = read_positive(theta_source, "rope_theta", kDefaultRopeTheta);
  RopeConfig rope{.style = RopeStyle::kHalves, .frequencies = rope_frequencies(theta, dims)};
  if (scaling) scale_rope(*scaling, config, rope.frequencies);
  return rope;
}

GroupedAttentionConfig read_grouped_attention(const Family& family, const JsonObject& json,
                                              const ModelConfig& config) {
  // Qwen2 always has its three biases, and never looks at the setting.
  const bool all_biases = !family.qkv_bias && json.find<bool>("attention_bias").value_or(false);
  return {.kv_heads = read_size(json, "num_key_value_heads", kCount, config.heads),
          .head_dim = read_size(json, "head_dim", kCount,
                                family.default_head_dim.value_or(config.hidden / config.heads)),
          .qkv_bias = family.qkv_bias || all_biases,
          .output_bias = all_biases,
          .qk_norm = family.qk_norm};
}

// Qwen's files state a window whether or not any layer uses it.
void reject_sliding_windows(const JsonObject& json, const ModelConfig& config) {
  constexpr int64_t kDefaultFullLayers = 28;
  if (const auto layer_types = json.find<std::vector<std::string>>("layer_types")) {
    for (const std::string& type : *layer_types) {
      if (type == "full_attention") continue;
      json.reject("layer_types", fmt::format("has {}, which is not supported", type));
    }
  } else if (json.find<bool>("use_sliding_window").value_or(false) &&
             json.find<int64_t>("max_window_layers").value_or(kDefaultFullLayers) < config.layers &&
             json.find<int64_t>("sliding_window").value_or(0) < config.context_length) {
    json.reject("use_sliding_window", "is true, but sliding windows are not supported");
  }
}

void reject_unsupported(const JsonObject& json, const ModelConfig& config) {
  if (const auto quantization = json.find<JsonObject>("quantization_config")) {
    json.reject("quantization_config",
                fmt::format("asks for {} weights, which are not supported; use a GGUF or BF16 copy",
                            quantization->find<std::string>("quant_method").value_or("quantised")));
  }
  if (json.find<std::string>("hidden_act") != "swish") {  // another name for SiLU
    require_setting<std::string>(json, "hidden_act", "silu");
  }
  require_setting(json, "mlp_bias", false);
  reject_sliding_windows(json, config);
}

}  // namespace

ModelConfig read_json_config(const JsonObject& json) {
  const Family& family = read_family(json, "model_type", &Family::model_type);
  ModelConfig config{.architecture = std::string(family.architecture),
                     .layers = read_size(json, "num_hidden_layers", kCount),
                     .hidden = read_size(json, "hidden_size", kWidth),
                     .heads = read_size(json, "num_attention_heads", kCount),
                     .dense_width = read_size(json, "intermediate_size", kWidth),
                     .vocabulary = read_size(json, "vocab_size", kWidth),
                     .context_length = read_size(json, "max_position_embeddings", kPositions,
                                                 family.default_context),
                     .norm_epsilon = read_positive(json, "rms_norm_eps", kDefaultNormEpsilon),
                     .tied_embeddings = json.find<bool>("tie_word_embeddings").value_or(true)};
  reject_unsupported(json, config);

  const GroupedAttentionConfig attention = read_grouped_attention(family, json, config);
  config.attention = attention;
  config.attention_scale = 1 / std::sqrt(attention.head_dim);
  config.rope = read_rope(json, config, attention.head_dim);
  check_consistency(config, json.path());
  return config;
}

}  // namespace tacit
