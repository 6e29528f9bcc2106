#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "checkpoint/config_readers.h"
#include "checkpoint/json_file.h"
#include "checkpoint/rope.h"
#include "checkpoint/settings.h"

namespace tacit {
namespace {

// What transformers takes an absent key to mean.
constexpr float kDefaultRopeTheta = 10000;

float read_original_context(const JsonObject& scaling, const ModelConfig& config) {
  return read_positive(scaling, "original_max_position_embeddings", config.context_length);
}

void read_yarn(const JsonObject& json, float theta, int64_t dims, ModelConfig& config) {
  const float context = read_original_context(json, config);
  const float factor = read_positive(json, "factor", config.context_length / context);
  YarnScaling scaling{.factor = factor, .original_context = context};
  scaling.beta_fast = read_positive(json, "beta_fast", scaling.beta_fast);
  scaling.beta_slow = read_positive(json, "beta_slow", scaling.beta_slow);
  scaling.whole_couples = json.find<bool>("truncate").value_or(true);
  config.rope.frequencies = yarn_frequencies(theta, dims, scaling);

  // DeepSeek gives one gain for the rotated values, and one for whole queries and keys.
  const float slope = 0.1F * json.find<float>("mscale").value_or(0);
  const float whole_slope = 0.1F * json.find<float>("mscale_all_dim").value_or(0);
  const float whole_gain = yarn_gain(factor, whole_slope);
  const bool both = slope != 0 && whole_slope != 0;
  config.rope.magnitude = read_positive(
      json, "attention_factor", both ? yarn_gain(factor, slope) / whole_gain : yarn_gain(factor));
  if (std::holds_alternative<LatentAttentionConfig>(config.attention)) {
    config.attention_scale *= whole_gain * whole_gain;
  }
}

void scale_rope(const JsonObject& scaling, float theta, int64_t dims, ModelConfig& config) {
  const std::string_view key = scaling.has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.find<std::string>(key).value_or("default");
  if (type == "linear") {
    const float factor = read_positive(scaling, "factor");
    for (float& frequency : config.rope.frequencies) frequency /= factor;
  } else if (type == "llama3") {
    apply_scaling({.factor = read_positive(scaling, "factor"),
                   .low_frequency_factor = read_positive(scaling, "low_freq_factor"),
                   .high_frequency_factor = read_positive(scaling, "high_freq_factor"),
                   .original_context = read_original_context(scaling, config)},
                  config.rope.frequencies);
  } else if (type == "yarn" || type == "deepseek_yarn") {  // the second is vLLM's name
    read_yarn(scaling, theta, dims, config);
  } else if (type != "default") {
    scaling.reject(key, fmt::format("is {}, which is not supported (only default, linear, llama3 "
                                    "and yarn)",
                                    type));
  }
}

}  // namespace

// transformers 5 keeps every setting in rope_parameters. Before it, rope_theta stood at the top
// level, beside rope_scaling.
void read_json_rope(const JsonObject& json, ModelConfig& config) {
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

  const auto* latent = std::get_if<LatentAttentionConfig>(&config.attention);
  const bool pairs = latent != nullptr && json.find<bool>("rope_interleave").value_or(true);
  const int64_t dims = latent != nullptr
                           ? latent->rope_dim
                           : std::get<GroupedAttentionConfig>(config.attention).head_dim;
  config.attention_scale = 1 / std::sqrt(latent != nullptr ? latent->nope_dim + dims : dims);
  config.rope = {.style = pairs ? RopeStyle::kPairs : RopeStyle::kHalves,
                 .frequencies = rope_frequencies(theta, dims)};
  if (scaling) scale_rope(*scaling, theta, dims, config);
}

}  // namespace tacit
