#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/model_config.h"

// Rope frequencies, in float32 and in transformers' order of operations: at position 100,000 the
// last bit of a frequency is worth several thousandths of a radian.
namespace tacit {

// Rope turns `dims` of the `head_dim` values of a query head.
struct RopeLayout {
  RopeStyle style = RopeStyle::kPairs;
  int64_t dims = 0;
  int64_t head_dim = 0;
};

// For grouped attention that rotates all of each head.
inline RopeLayout whole_heads(const ModelConfig& config, RopeStyle style) {
  return {style, config.grouped_attention->head_dim, config.grouped_attention->head_dim};
}

// One for each couple of the `dims` rotated dimensions.
std::vector<float> rope_frequencies(float theta, int64_t dims);

// Llama 3 slows the long wavelengths by `factor`, keeps the short ones, and blends in between.
struct Llama3Scaling {
  float factor = 1;
  float low_frequency_factor = 1;
  float high_frequency_factor = 1;
  float original_context = 0;
};

void apply_scaling(const Llama3Scaling& scaling, std::span<float> frequencies);

// YaRN slows the couples that turn fewer than `beta_slow` times in the original context by
// `factor`, keeps those that turn more than `beta_fast` times, and blends in between.
struct YarnScaling {
  float factor = 1;
  float original_context = 0;
  float beta_fast = 32;
  float beta_slow = 1;
  bool whole_couples = true;  // round the ends of the blend outwards
};

std::vector<float> yarn_frequencies(float theta, int64_t dims, const YarnScaling& scaling);

// What YaRN multiplies queries and keys by. `slope` is a tenth of DeepSeek's "mscale".
float yarn_gain(float factor, float slope = 0.1F);

}  // namespace tacit
