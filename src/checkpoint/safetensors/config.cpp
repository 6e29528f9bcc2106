#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "checkpoint/config_readers.h"
#include "checkpoint/json_file.h"
#include "checkpoint/safetensors/quantisation.h"
#include "checkpoint/settings.h"

namespace tacit {
namespace {

using Strings = std::vector<std::string>;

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

// An entry for each layer, and perhaps for the multi-token-prediction layers too: whether it is
// `yes` and not `no`.
std::vector<bool> read_layer_kinds(const JsonObject& json, std::string_view key,
                                   const Strings& entries, int64_t layers, std::string_view yes,
                                   std::string_view no) {
  if (std::ssize(entries) < layers) {
    json.reject(key, fmt::format("has {} entries for {} layers", entries.size(), layers));
  }
  std::vector<bool> kinds;
  for (const std::string& entry : std::span(entries).first(layers)) {
    if (entry != yes && entry != no) {
      json.reject(key, fmt::format("has {}, which is neither {} nor {}", entry, yes, no));
    }
    kinds.push_back(entry == yes);
  }
  return kinds;
}

std::vector<bool> read_selecting_layers(const JsonObject& json, int64_t layers) {
  constexpr std::string_view kPattern = "index_topk_pattern";
  if (json.has_string(kPattern) && !json.has("indexer_types")) {
    Strings letters;
    for (const char letter : json.get<std::string>(kPattern)) letters.emplace_back(1, letter);
    return read_layer_kinds(json, kPattern, letters, layers, "F", "S");
  }
  for (const std::string_view key : {std::string_view("indexer_types"), kPattern}) {
    if (!json.has(key)) continue;
    return read_layer_kinds(json, key, json.get<Strings>(key), layers, "full", "shared");
  }
  const int64_t period = std::max<int64_t>(read_size(json, "index_topk_freq", kCountOrZero, 1), 1);
  const int64_t offset = read_size(json, "index_skip_topk_offset", kCountOrZero, 2);
  std::vector<bool> selects(layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    selects[layer] = std::max<int64_t>(layer - offset + 1, 0) % period == 0;
  }
  return selects;
}

// These configs have a head_dim too, which means nothing.
LatentAttentionConfig read_latent_attention(const Family& family, const JsonObject& json,
                                            int64_t layers) {
  require_setting(json, "attention_bias", false);
  LatentAttentionConfig attention{.q_rank = read_size(json, "q_lora_rank", kWidthOrZero, 0),
                                  .kv_rank = read_size(json, "kv_lora_rank", kCount),
                                  .nope_dim = read_size(json, "qk_nope_head_dim", kCount),
                                  .rope_dim = read_size(json, "qk_rope_head_dim", kCount),
                                  .value_dim = read_size(json, "v_head_dim", kCount)};
  if (!family.indexer_rope_style) return attention;
  const bool pairs = json.find<bool>("indexer_rope_interleave")
                         .value_or(family.indexer_rope_style == RopeStyle::kPairs);
  attention.indexer = IndexerConfig{.heads = read_size(json, "index_n_heads", kCount),
                                    .head_dim = read_size(json, "index_head_dim", kCount),
                                    .top_k = read_size(json, "index_topk", kWidth),
                                    .rope_style = pairs ? RopeStyle::kPairs : RopeStyle::kHalves,
                                    .layer_selects = read_selecting_layers(json, layers)};
  return attention;
}

// `dense` says which layers have no experts.
int64_t count_leading_dense(const JsonObject& json, std::string_view key,
                            const std::vector<bool>& dense) {
  if (!std::is_partitioned(dense.begin(), dense.end(), std::identity{})) {
    json.reject(key, "puts a dense layer after one with experts, which is not supported");
  }
  return std::count(dense.begin(), dense.end(), true);
}

// Versions of transformers differ in the key.
int64_t read_expert_count(const JsonObject& json, std::string_view usual_key) {
  for (const std::string_view key : {"num_local_experts", "num_experts"}) {
    if (json.has(key) && !json.has(usual_key)) return read_size(json, key, kCount);
  }
  return read_size(json, usual_key, kCount);
}

int64_t read_leading_dense(const JsonObject& json, int64_t layers) {
  constexpr std::string_view kKey = "mlp_layer_types";
  if (const auto types = json.find<Strings>(kKey)) {
    return count_leading_dense(json, kKey,
                               read_layer_kinds(json, kKey, *types, layers, "dense", "sparse"));
  }
  require_setting<int64_t>(json, "moe_layer_freq", 1);
  return std::min(layers, read_size(json, "first_k_dense_replace", kCountOrZero));
}

ExpertsConfig read_deepseek_experts(const Family& family, const JsonObject& json, int64_t layers) {
  require_setting<std::string>(json, "scoring_func", "sigmoid");
  require_setting<std::string>(json, "topk_method", "noaux_tc");
  const int64_t width = read_size(json, "moe_intermediate_size", kWidth);
  return {.leading_dense_layers = read_leading_dense(json, layers),
          .count = read_expert_count(json, "n_routed_experts"),
          .used = read_size(json, "num_experts_per_tok", kCount),
          .width = width,
          .shared_width = width * read_size(json, "n_shared_experts", {0, kWidth.max / width}),
          .groups = read_size(json, "n_group", kCount, family.default_groups),
          .groups_used = read_size(json, "topk_group", kCount, family.default_groups),
          .normalise = json.find<bool>("norm_topk_prob").value_or(true),
          .scale = read_positive(json, "routed_scaling_factor")};
}

ExpertsConfig read_qwen_experts(const JsonObject& json, int64_t layers) {
  constexpr std::string_view kKey = "mlp_only_layers";
  require_setting<int64_t>(json, "decoder_sparse_step", 1);
  std::vector<bool> dense(layers);
  for (const int64_t layer :
       json.find<std::vector<int64_t>>(kKey).value_or(std::vector<int64_t>{})) {
    if (layer >= 0 && layer < layers) dense[layer] = true;
  }
  return {.leading_dense_layers = count_leading_dense(json, kKey, dense),
          .count = read_expert_count(json, "num_experts"),
          .used = read_size(json, "num_experts_per_tok", kCount),
          .width = read_size(json, "moe_intermediate_size", kWidth),
          .normalise = json.find<bool>("norm_topk_prob").value_or(false),
          .gating = ExpertsConfig::Gating::kSoftmax,
          .biased = false};
}

// Qwen's files state a window whether or not any layer uses it.
void reject_sliding_windows(const Family& family, const JsonObject& json,
                            const ModelConfig& config) {
  constexpr int64_t kDefaultFullLayers = 28;
  const int64_t full_layers =
      family.gating ? 0 : json.find<int64_t>("max_window_layers").value_or(kDefaultFullLayers);
  if (const auto layer_types = json.find<Strings>("layer_types")) {
    for (const std::string& type : *layer_types) {
      const bool indexed = type == "deepseek_sparse_attention" || type == "indexed_attention";
      if (type == "full_attention" || (indexed && family.indexer_rope_style)) continue;
      json.reject("layer_types", fmt::format("has {}, which is not supported", type));
    }
  } else if (json.find<bool>("use_sliding_window").value_or(false) && full_layers < config.layers &&
             json.find<int64_t>("sliding_window").value_or(0) < config.context_length) {
    json.reject("use_sliding_window", "is true, but sliding windows are not supported");
  }
}

void reject_unsupported(const Family& family, const JsonObject& json, const ModelConfig& config) {
  if (json.find<std::string>("hidden_act") != "swish") {  // another name for SiLU
    require_setting<std::string>(json, "hidden_act", "silu");
  }
  require_setting(json, "mlp_bias", false);
  reject_sliding_windows(family, json, config);
}

}  // namespace

JsonObject language_config(const JsonObject& json) {
  const bool wrapped = json.find<std::string>("model_type") == "kimi_k25";
  return wrapped ? json.get<JsonObject>("text_config") : json;
}

ModelConfig read_json_config(const JsonObject& file) {
  const JsonObject json = language_config(file);
  const Family& family = read_family(json, "model_type", &Family::model_type);
  ModelConfig config{
      .architecture = std::string(family.architecture),
      .layers = read_size(json, "num_hidden_layers", kCount),
      .hidden = read_size(json, "hidden_size", kWidth),
      .heads = read_size(json, "num_attention_heads", kCount),
      .dense_width = read_size(json, "intermediate_size", kWidth),
      .vocabulary = read_size(json, "vocab_size", kWidth),
      .context_length =
          read_size(json, "max_position_embeddings", kPositions, family.default_context),
      .norm_epsilon = read_positive(json, "rms_norm_eps", family.default_norm_epsilon),
      .tied_embeddings = json.find<bool>("tie_word_embeddings").value_or(!family.gating)};
  read_quantisation(file);  // so that a scheme is refused as early as any other setting
  reject_unsupported(family, json, config);

  if (family.latent_attention) {
    config.attention = read_latent_attention(family, json, config.layers);
  } else {
    config.attention = read_grouped_attention(family, json, config);
  }
  if (family.gating == ExpertsConfig::Gating::kSigmoid) {
    config.experts = read_deepseek_experts(family, json, config.layers);
  } else if (family.gating) {
    config.experts = read_qwen_experts(json, config.layers);
  }
  read_json_rope(json, config);
  check_consistency(config, json.path());
  return config;
}

}  // namespace tacit
