#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/config_readers.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/rope.h"
#include "checkpoint/settings.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensor_table.h"

namespace tacit {
namespace {

constexpr int64_t kGlm52Context = 1 << 20;

// The keys that start with the architecture's name.
class ModelKeys {
 public:
  ModelKeys(const GgufFile& file, std::string_view architecture)
      : file_(file), architecture_(architecture) {}

  template <class T>
  std::optional<T> find(std::string_view key) const {
    return file_.find<T>(full(key));
  }
  template <class T>
  T get(std::string_view key) const {
    return file_.get<T>(full(key));
  }
  [[noreturn]] void reject(std::string_view key, std::string_view problem) const {
    file_.reject(full(key), problem);
  }

 private:
  std::string full(std::string_view key) const { return fmt::format("{}.{}", architecture_, key); }

  const GgufFile& file_;
  std::string_view architecture_;
};

// block_count includes the multi-token-prediction layers, which come last.
int64_t read_layers(const ModelKeys& keys) {
  const int64_t blocks = read_size(keys, "block_count", kCount);
  return blocks - read_size(keys, "nextn_predict_layers", {0, blocks - 1}, 0);
}

// Not every architecture has a key for it.
int64_t embedding_rows(const TensorTable& tensors, int64_t hidden) {
  const Tensor& embedding = tensors.get("token_embd.weight");
  const Shape& shape = embedding.shape;
  if (shape.size() != 2 || shape[0] < kWidth.min || shape[0] > kWidth.max || shape[1] != hidden) {
    reject_tensor(embedding, fmt::format("has shape {}, expected [vocabulary size, {}]",
                                         shape_text(shape), hidden));
  }
  return shape[0];
}

float read_linear_rope_scaling(const ModelKeys& keys) {
  if (keys.find<std::string>("rope.scaling.type") == "none") return 1;
  require_setting<std::string>(keys, "rope.scaling.type", "linear");
  require_setting<float>(keys, "rope.scaling.attn_factor", 1);
  for (const std::string_view key : {"rope.scaling.factor", "rope.scale_linear"}) {
    if (keys.find<float>(key).value_or(0) != 0) return read_positive(keys, key);
  }
  return 1;
}

// DeepSeek's kind, which has a yarn_log_multiplier, grows whole queries and keys. The usual kind
// grows only the rotated values.
void read_yarn(const ModelKeys& keys, float theta, int64_t dims, ModelConfig& config) {
  require_setting<float>(keys, "rope.scaling.attn_factor", 1);
  require_setting<float>(keys, "rope.scaling.yarn_ext_factor", 1);
  const float factor = read_positive(keys, "rope.scaling.factor");
  const float context =
      read_size(keys, "rope.scaling.original_context_length", kPositions, config.context_length);
  YarnScaling scaling{.factor = factor, .original_context = context};
  scaling.beta_fast = read_positive(keys, "rope.scaling.yarn_beta_fast", scaling.beta_fast);
  scaling.beta_slow = read_positive(keys, "rope.scaling.yarn_beta_slow", scaling.beta_slow);
  config.rope.frequencies = yarn_frequencies(theta, dims, scaling);

  const float slope = keys.find<float>("rope.scaling.yarn_log_multiplier").value_or(0);
  const float gain = yarn_gain(factor, slope);
  config.attention_scale *= gain * gain;
  config.rope.magnitude =
      read_positive(keys, "rope.scaling.yarn_attn_factor", slope != 0 ? 1 : yarn_gain(factor));
}

// Rope turns `dims` of the `head_dim` values of a query head.
void read_rope(const Family& family, const ModelKeys& keys, const TensorTable& tensors,
               int64_t dims, int64_t head_dim, ModelConfig& config) {
  const float theta = read_positive(keys, "rope.freq_base", family.gguf_rope_theta);
  config.attention_scale = 1 / std::sqrt(head_dim);
  config.rope = {.style = family.gguf_rope_style, .frequencies = rope_frequencies(theta, dims)};
  const bool yarn = keys.find<std::string>("rope.scaling.type") == "yarn";
  if (yarn) read_yarn(keys, theta, dims, config);

  // Llama 3's scaling is stored as a divisor for each frequency.
  std::vector<float> divisors(config.rope.frequencies.size(), 1);
  if (tensors.has("rope_freqs.weight")) {
    tensors.get("rope_freqs.weight", {dims / 2}).decode_rows(0, divisors);
  }
  const float factor = yarn ? 1 : read_linear_rope_scaling(keys);
  for (size_t i = 0; i < divisors.size(); ++i) config.rope.frequencies[i] /= divisors[i] * factor;
}

GroupedAttentionConfig read_grouped_attention(const Family& family, const ModelKeys& keys,
                                              const TensorTable& tensors,
                                              const ModelConfig& config) {
  const int64_t head_dim =
      read_size(keys, "attention.key_length", kCount, config.hidden / config.heads);
  require_setting(keys, "attention.value_length", head_dim);
  require_setting(keys, "rope.dimension_count", head_dim);
  return {.kv_heads = read_size(keys, "attention.head_count_kv", kCount, config.heads),
          .head_dim = head_dim,
          .qkv_bias = family.qkv_bias || tensors.has("blk.0.attn_q.bias"),
          .output_bias = tensors.has("blk.0.attn_output.bias"),
          .qk_norm = family.qk_norm};
}

bool has_indexer_tensors(const TensorTable& tensors, int64_t layer) {
  return std::ranges::any_of(std::array{"attn_q_b", "attn_k", "k_norm", "proj"}, [&](auto part) {
    return tensors.has(fmt::format("blk.{}.indexer.{}.weight", layer, part));
  });
}

std::vector<bool> read_selecting_layers(const Family& family, const ModelKeys& keys,
                                        const TensorTable& tensors, const ModelConfig& config) {
  constexpr std::string_view kKey = "attention.indexer.types";
  if (std::optional<std::vector<bool>> listed = keys.find<std::vector<bool>>(kKey)) {
    const int64_t entries = std::ssize(*listed);
    if (entries != config.layers && entries != keys.get<int64_t>("block_count")) {
      keys.reject(kKey, fmt::format("has {} entries for {} layers", entries, config.layers));
    }
    listed->resize(config.layers);
    return *std::move(listed);
  }

  std::vector<bool> selects(config.layers, true);
  if (family.architecture != "glm-dsa") return selects;

  // Some GLM-5.2 files without the key leave out the tensors that a sharing layer does not use.
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    selects[layer] = has_indexer_tensors(tensors, layer);
  }
  // Others repeat them in every layer, and differ from GLM-5 only in their context length.
  if (config.context_length >= kGlm52Context && std::ranges::count(selects, false) == 0) {
    for (int64_t layer = 0; layer < config.layers; ++layer) {
      selects[layer] = layer < 3 || layer % 4 == 2;
    }
  }
  return selects;
}

LatentAttentionConfig read_latent_attention(const Family& family, const ModelKeys& keys,
                                            const TensorTable& tensors, const ModelConfig& config) {
  const int64_t rope_dim = read_size(keys, "rope.dimension_count", kCount);
  // Newer files give the sizes of the cache under the plain keys, and those of a head under these.
  const std::string suffix = keys.find<int64_t>("attention.key_length_mla") ? "_mla" : "";
  LatentAttentionConfig attention{
      .q_rank = read_size(keys, "attention.q_lora_rank", kWidthOrZero, 0),
      .kv_rank = read_size(keys, "attention.kv_lora_rank", kCount),
      .nope_dim = read_size(keys, "attention.key_length" + suffix, kCount) - rope_dim,
      .rope_dim = rope_dim,
      .value_dim = read_size(keys, "attention.value_length" + suffix, kCount)};
  if (family.indexer_rope_style) {
    attention.indexer =
        IndexerConfig{.heads = read_size(keys, "attention.indexer.head_count", kCount),
                      .head_dim = read_size(keys, "attention.indexer.key_length", kCount),
                      .top_k = read_size(keys, "attention.indexer.top_k", kWidth),
                      .rope_style = *family.indexer_rope_style,
                      .layer_selects = read_selecting_layers(family, keys, tensors, config)};
  }
  return attention;
}

ExpertsConfig::Gating read_gating(const ModelKeys& keys, ExpertsConfig::Gating unstated) {
  const std::optional<int64_t> gating = keys.find<int64_t>("expert_gating_func");
  if (!gating) return unstated;
  if (*gating == 1) return ExpertsConfig::Gating::kSoftmax;
  if (*gating == 2) return ExpertsConfig::Gating::kSigmoid;
  keys.reject(
      "expert_gating_func",
      fmt::format("is {}, which is not supported (only 1, softmax, and 2, sigmoid)", *gating));
}

ExpertsConfig read_experts(const Family& family, const ModelKeys& keys, const TensorTable& tensors,
                           int64_t layers) {
  using Gating = ExpertsConfig::Gating;
  const int64_t dense =
      std::min(layers, read_size(keys, "leading_dense_block_count", kCountOrZero, 0));
  const int64_t width = read_size(keys, "expert_feed_forward_length", kWidth);
  const int64_t groups = read_size(keys, "expert_group_count", kCountOrZero, 0);
  // Early deepseek2 files name no gating. Sigmoid came with the bias, and before it was softmax.
  const bool has_bias = tensors.has(fmt::format("blk.{}.exp_probs_b.bias", dense));
  const bool before_sigmoid = family.architecture == "deepseek2" && !has_bias;
  const Gating gating = read_gating(keys, before_sigmoid ? Gating::kSoftmax : *family.gating);
  // Qwen's files have no key for a shared expert, and none for normalising, which all of them do.
  const bool qwen = family.gating == Gating::kSoftmax;
  const int64_t shared = read_size(keys, "expert_shared_count", {0, kWidth.max / width},
                                   qwen ? std::optional(0) : std::nullopt);
  return {.leading_dense_layers = dense,
          .count = read_size(keys, "expert_count", kCount),
          .used = read_size(keys, "expert_used_count", kCount),
          .width = width,
          .shared_width = width * shared,
          .groups = std::max<int64_t>(groups, 1),
          .groups_used = groups > 1 ? read_size(keys, "expert_group_used_count", kCount) : 1,
          .normalise = keys.find<bool>("expert_weights_norm").value_or(qwen),
          .scale = read_positive(keys, "expert_weights_scale", 1.0F),
          .gating = gating,
          .biased = has_bias || gating == Gating::kSigmoid};
}

// Early converters left the groups out.
void warn_of_lost_groups(const Family& family, const ModelKeys& keys, const GgufFile& file,
                         const ExpertsConfig& experts) {
  constexpr int64_t kDeepSeekV3Experts = 256;
  if (!family.architecture.starts_with("deepseek") || experts.count != kDeepSeekV3Experts ||
      keys.find<int64_t>("expert_group_count")) {
    return;
  }
  log::warning(
      "{}: it states no expert groups, so routing has none. DeepSeek-V3 and R1 were trained with 4 "
      "of 8, which a newer conversion would state",
      file.path().string());
}

void reject_unsupported(const Family& family, const ModelKeys& keys, const TensorTable& tensors,
                        int64_t context_length) {
  if (!family.gating && keys.find<int64_t>("expert_count").value_or(0) != 0) {
    keys.reject("expert_count",
                fmt::format("is set, but {} with experts is not supported", family.architecture));
  }
  const int64_t window = keys.find<int64_t>("attention.sliding_window").value_or(0);
  if (window > 0 && window < context_length) {
    keys.reject("attention.sliding_window", "is set, but sliding windows are not supported");
  }
  require_setting(keys, "attention.causal", true);
  require_setting<float>(keys, "attention.temperature_scale", 0);
  for (const std::string_view name :
       {"blk.0.ffn_gate.bias", "blk.0.ffn_up.bias", "blk.0.ffn_down.bias", "output.bias",
        "rope_factors_long.weight"}) {
    if (tensors.has(name)) reject_tensor(tensors.get(name), "is not supported");
  }
}

}  // namespace

ModelConfig read_gguf_config(const Family& family, const GgufFile& file,
                             const TensorTable& tensors) {
  const ModelKeys keys(file, family.architecture);
  ModelConfig config{.architecture = std::string(family.architecture),
                     .layers = read_layers(keys),
                     .hidden = read_size(keys, "embedding_length", kWidth),
                     .heads = read_size(keys, "attention.head_count", kCount),
                     .dense_width = read_size(keys, "feed_forward_length", kWidth),
                     .context_length = read_size(keys, "context_length", kPositions),
                     .norm_epsilon = read_positive(keys, "attention.layer_norm_rms_epsilon"),
                     .tied_embeddings = !tensors.has("output.weight")};
  reject_unsupported(family, keys, tensors, config.context_length);
  config.vocabulary = embedding_rows(tensors, config.hidden);

  if (family.latent_attention) {
    const LatentAttentionConfig attention = read_latent_attention(family, keys, tensors, config);
    config.attention = attention;
    read_rope(family, keys, tensors, attention.rope_dim, attention.nope_dim + attention.rope_dim,
              config);
  } else {
    const GroupedAttentionConfig attention = read_grouped_attention(family, keys, tensors, config);
    config.attention = attention;
    read_rope(family, keys, tensors, attention.head_dim, attention.head_dim, config);
  }
  if (family.gating) {
    config.experts = read_experts(family, keys, tensors, config.layers);
    warn_of_lost_groups(family, keys, file, *config.experts);
  }
  check_consistency(config, file.path());
  return config;
}

}  // namespace tacit
