#pragma once

#include <cstdint>
#include <span>
#include <vector>

// Rope frequencies, in float32 and in transformers' order of operations: at position 100,000 the
// last bit of a frequency is worth several thousandths of a radian.
namespace tacit {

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

}  // namespace tacit
