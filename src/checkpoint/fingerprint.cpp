#include "checkpoint/fingerprint.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "base/files.h"
#include "checkpoint/stored_tensor.h"

namespace tacit {
namespace {

// In a 744B model, that is still a sample from each matrix of each expert.
constexpr int64_t kSampleBytes = 4096;
constexpr int64_t kSamples = 1 << 16;

// Each of these binds every field, so that a new one cannot be left out. The text is part of the
// disk cache's format, so a field that it did not always have adds nothing at its default. It
// also says how pooled and compressed keys are cached, and must change if that does.

std::string describe(const IndexerConfig& config) {
  const auto& [heads, head_dim, top_k, rope_style, layer_selects, pool] = config;
  return fmt::format("indexer {} {} {} {} {}{}", heads, head_dim, top_k,
                     static_cast<int>(rope_style),
                     std::vector<int>(layer_selects.begin(), layer_selects.end()),
                     pool == 1 ? "" : fmt::format(" entries of {}", pool));
}

std::string describe(const LatentAttentionConfig& config) {
  const auto& [q_rank, kv_rank, nope_dim, rope_dim, value_dim, indexer] = config;
  return fmt::format("latent {} {} {} {} {} {}", q_rank, kv_rank, nope_dim, rope_dim, value_dim,
                     indexer ? describe(*indexer) : "");
}

std::string describe(const RunIndexerConfig& config) {
  const auto& [scoring, heads, head_dim, runs, pool, layer_selects] = config;
  return fmt::format(" runs {} {} {} {} {} {}{}", static_cast<int>(scoring), heads, head_dim, runs,
                     pool, std::vector<int>(layer_selects.begin(), layer_selects.end()),
                     scoring == RunIndexerConfig::Scoring::kMeanKey ? " entries" : "");
}

std::string describe(const GroupedAttentionConfig& config) {
  const auto& [kv_heads, head_dim, qkv_bias, output_bias, qk_norm, output_gate, indexer] = config;
  return fmt::format("grouped {} {} {} {} {}{}{}", kv_heads, head_dim, qkv_bias, output_bias,
                     qk_norm, output_gate ? " gated" : "", indexer ? describe(*indexer) : "");
}

std::string describe(const LinearAttentionConfig& config) {
  const auto& [key_heads, value_heads, key_dim, value_dim, taps, tiled_heads, decay_bound,
               gate_rank, output_gate] = config;
  return fmt::format(" linear {} {} {} {} {} {} {} {} {}", key_heads, value_heads, key_dim,
                     value_dim, taps, tiled_heads, decay_bound.value_or(0), gate_rank,
                     static_cast<int>(output_gate));
}

std::string describe(const HyperConnectionsConfig& config) {
  const auto& [streams, sinkhorn_rounds, epsilon, weighs_last, gate_rank] = config;
  return fmt::format(" streams {} {} {}{}{}", streams, sinkhorn_rounds, epsilon,
                     weighs_last ? " weighed" : "",
                     gate_rank == 0 ? "" : fmt::format(" gated {}", gate_rank));
}

std::string describe(const ExpertsConfig& config, int64_t dense) {
  const auto& [count, used, width, shared, groups, groups_used, normalise, scale, gating, biased,
               shared_gate, hashed_layers] = config;
  return fmt::format("experts {} {} {} {} {} {} {} {} {}{}{}{}{}{}", dense, count, used, width,
                     shared, groups, groups_used, normalise, scale,
                     gating == ExpertsConfig::Gating::kSoftmax ? " softmax" : "",
                     gating == ExpertsConfig::Gating::kSqrtSoftplus ? " softplus" : "",
                     biased ? "" : " unbiased", shared_gate ? " gated" : "",
                     hashed_layers == 0 ? "" : fmt::format(" hashed {}", hashed_layers));
}

std::string describe(const RopeConfig& config) {
  const auto& [style, frequencies, magnitude] = config;
  return fmt::format("rope {} {}{}", static_cast<int>(style), frequencies,
                     magnitude == 1 ? "" : fmt::format(" times {}", magnitude));
}

std::string describe(const CompressedAttentionConfig& config) {
  const auto& [q_rank, head_dim, window, output_groups, output_rank, ratios, rope, index_heads,
               index_head_dim, index_top_k] = config;
  return fmt::format(" compressed in turns {} {} {} {} {} {} {} {} {} {}", q_rank, head_dim, window,
                     output_groups, output_rank, ratios, describe(rope), index_heads,
                     index_head_dim, index_top_k);
}

std::string describe(const NgramConfig& config) {
  const auto& [layers, longest, heads_per_length, head_dim, taps, boundary_token] = config;
  std::string text = fmt::format(" n-grams {} {} {} {} {}", longest, heads_per_length, head_dim,
                                 taps, boundary_token);
  for (const auto& [number, table_rows] : layers) text += fmt::format(" {}:{}", number, table_rows);
  return text;
}

int64_t count_leading_dense(const std::vector<LayerConfig>& layers) {
  return std::ranges::find(layers, FeedForwardKind::kExperts, &LayerConfig::feed_forward) -
         layers.begin();
}

// Nothing for a plain stack, which the rest of the text determines.
std::string describe(const std::vector<LayerConfig>& layers) {
  std::string text;
  if (layers != stack_layers(std::ssize(layers), layers[0].mixer, count_leading_dense(layers))) {
    for (const auto& [mixer, feed_forward] : layers) {
      text += fmt::format(" {}+{}", static_cast<int>(mixer), static_cast<int>(feed_forward));
    }
  }
  return text;
}

std::string describe(const decltype(ModelConfig::factors)& factors) {
  std::string text;
  for (const auto& [module, factor] : factors) text += fmt::format(" {} times {}", module, factor);
  return text;
}

// The MTP layer counts only where it drafts, and is then a part of the drafter's fingerprint.
std::string describe(const ModelConfig& config) {
  const auto& [architecture, layers, mtp_layer, hidden, heads, dense_width, vocabulary,
               context_length, epsilon, scale, tied, rope, grouped, latent, linear, compressed,
               ngrams, experts, hyper_connections, swiglu_limit, swiglu_alpha, swiglu_up_bias,
               factors] = config;
  const bool plain_swiglu = swiglu_alpha == 1 && swiglu_up_bias == 0;
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}{} {}{}{}{}{}{}{}{}{}\n", architecture,
                     layers.size(), hidden, heads, dense_width, vocabulary, context_length, epsilon,
                     scale, tied, describe(rope), grouped ? describe(*grouped) : "",
                     latent ? describe(*latent) : "",
                     experts ? describe(*experts, count_leading_dense(layers)) : "",
                     describe(layers), describe(factors), linear ? describe(*linear) : "",
                     hyper_connections ? describe(*hyper_connections) : "",
                     swiglu_limit == 0 ? "" : fmt::format(" limit {}", swiglu_limit),
                     plain_swiglu ? "" : fmt::format(" swiglu {} {}", swiglu_alpha, swiglu_up_bias),
                     compressed ? describe(*compressed) : "", ngrams ? describe(*ngrams) : "");
}

// Hashes one part in `stride` of the tensor's bytes.
uint64_t hash_samples(const Tensor& tensor, int64_t stride) {
  const int64_t size = std::ssize(tensor.data);
  std::vector<std::span<const std::byte>> samples;
  for (int64_t first = 0; first < size; first += stride * kSampleBytes) {
    samples.push_back(tensor.data.subspan(first, std::min(kSampleBytes, size - first)));
    // Without this, each would be read in turn, and with megabytes around it.
    if (tensor.file) tensor.file->prefetch(samples.back());
  }
  uint64_t hash = 0;
  for (const auto sample : samples) hash = XXH3_64bits_withSeed(sample.data(), sample.size(), hash);
  if (tensor.file) tensor.file->release(tensor.data);
  return hash;
}

int64_t sampling_stride(const TensorTable& tensors) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += std::ssize(tensor.data);
  return divide_up(bytes, kSamples * kSampleBytes);
}

}  // namespace

bool fingerprint_skips_weights(const TensorTable& tensors) {
  return sampling_stride(tensors) > 1;
}

std::string model_fingerprint(const ModelConfig& config, const TensorTable& tensors) {
  const int64_t stride = sampling_stride(tensors);
  std::string text = describe(config);
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format("{} {} {} {:x}\n", name, type_name(tensor), tensor.shape,
                        hash_samples(tensor, stride));
  }
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace tacit
