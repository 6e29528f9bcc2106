#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "checkpoint/config_readers.h"
#include "checkpoint/gguf.h"
#include "checkpoint/rope.h"
#include "checkpoint/settings.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensor_table.h"

namespace tacit {
namespace {

constexpr int64_t kSigmoidGating = 2;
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

RopeConfig read_rope(const Family& family, const ModelKeys& keys, const TensorTable& tensors,
                     int64_t dims) {
  const float theta = read_positive(keys, "rope.freq_base", family.gguf_rope_theta);
  RopeConfig rope{.style = family.gguf_rope_style, .frequencies = rope_frequencies(theta, dims)};

  // Llama 3's scaling is stored as a divisor for each frequency.
  std::vector<float> divisors(rope.frequencies.size(), 1);
  if (tensors.has("rope_freqs.weight")) {
    const Tensor& stored = tensors.get("rope_freqs.weight", {dims / 2});
    decode_weights(stored.type, stored.data.data(), divisors);
  }
  const float factor = read_linear_rope_scaling(keys);
  for (size_t i = 0; i < divisors.size(); ++i) rope.frequencies[i] /= divisors[i] * factor;
  return rope;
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

std::vector<bool> read_selecting_layers(const ModelKeys& keys, const TensorTable& tensors,
                                        const ModelConfig& config) {
  constexpr std::string_view kKey = "attention.indexer.types";
  if (std::optional<std::vector<bool>> listed = keys.find<std::vector<bool>>(kKey)) {
    const int64_t entries = std::ssize(*listed);
    if (entries != config.layers && entries != keys.get<int64_t>("block_count")) {
      keys.reject(kKey, fmt::format("has {} entries for {} layers", entries, config.layers));
    }
    listed->resize(config.layers);
    return *std::move(listed);
  }

  // Some GLM-5.2 files without the key leave out the tensors that a sharing layer does not use.
  std::vector<bool> selects(config.layers);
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
  LatentAttentionConfig attention{
      .q_rank = read_size(keys, "attention.q_lora_rank", kWidth),
      .kv_rank = read_size(keys, "attention.kv_lora_rank", kCount),
      .nope_dim = read_size(keys, "attention.key_length_mla", kCount) - rope_dim,
      .rope_dim = rope_dim,
      .value_dim = read_size(keys, "attention.value_length_mla", kCount)};
  if (family.indexer_rope_style) {
    attention.indexer =
        IndexerConfig{.heads = read_size(keys, "attention.indexer.head_count", kCount),
                      .head_dim = read_size(keys, "attention.indexer.key_length", kCount),
                      .top_k = read_size(keys, "attention.indexer.top_k", kWidth),
                      .rope_style = *family.indexer_rope_style,
                      .layer_selects = read_selecting_layers(keys, tensors, config)};
  }
  return attention;
}

ExpertsConfig read_experts(const ModelKeys& keys, int64_t layers) {
  if (const int64_t gating = keys.find<int64_t>("expert_gating_func").value_or(kSigmoidGating);
      gating != kSigmoidGating) {
    keys.reject("expert_gating_func",
                fmt::format("is {}{}, which is not supported (only 2, sigmoid)", gating,
                            gating == 1 ? " (softmax)" : ""));
  }
  const int64_t width = read_size(keys, "expert_feed_forward_length", kWidth);
  const int64_t groups = read_size(keys, "expert_group_count", kCountOrZero, 0);
  return {.leading_dense_layers =
              std::min(layers, read_size(keys, "leading_dense_block_count", kCountOrZero, 0)),
          .count = read_size(keys, "expert_count", kCount),
          .used = read_size(keys, "expert_used_count", kCount),
          .width = width,
          .shared_width = width * read_size(keys, "expert_shared_count", {0, kWidth.max / width}),
          .groups = std::max<int64_t>(groups, 1),
          .groups_used = groups > 1 ? read_size(keys, "expert_group_used_count", kCount) : 1,
          .normalise = keys.find<bool>("expert_weights_norm").value_or(false),
          .scale = read_positive(keys, "expert_weights_scale", 1.0F)};
}

void reject_unsupported(const Family& family, const ModelKeys& keys, const TensorTable& tensors,
                        int64_t context_length) {
  if (!family.experts && keys.find<int64_t>("expert_count").value_or(0) != 0) {
    keys.reject("expert_count",
                fmt::format("is set, but {} with experts is not supported", family.architecture));
  }
  const int64_t window = keys.find<int64_t>("attention.sliding_window").value_or(0);
  if (window > 0 && window < context_length) {
    keys.reject("attention.sliding_window", "is set, but sliding windows are not supported");
  }
  require_setting(keys, "attention.causal", true);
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
    config.attention_scale = 1 / std::sqrt(attention.nope_dim + attention.rope_dim);
    config.rope = read_rope(family, keys, tensors, attention.rope_dim);
  } else {
    const GroupedAttentionConfig attention = read_grouped_attention(family, keys, tensors, config);
    config.attention = attention;
    config.attention_scale = 1 / std::sqrt(attention.head_dim);
    config.rope = read_rope(family, keys, tensors, attention.head_dim);
  }
  if (family.experts) config.experts = read_experts(keys, config.layers);
  check_consistency(config, file.path());
  return config;
}

}  // namespace tacit
