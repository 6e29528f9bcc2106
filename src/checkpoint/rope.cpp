#include "checkpoint/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tacit {
namespace {

float positions_per_radian(float theta, int64_t couple, int64_t dims) {
  const float exponent = static_cast<float>(2 * couple) / static_cast<float>(dims);
  return static_cast<float>(std::pow(double{theta}, double{exponent}));
}

}  // namespace

std::vector<float> rope_frequencies(float theta, int64_t dims) {
  std::vector<float> frequencies(dims / 2);
  for (int64_t i = 0; i < dims / 2; ++i) frequencies[i] = 1 / positions_per_radian(theta, i, dims);
  return frequencies;
}

void apply_scaling(const Llama3Scaling& scaling, std::span<float> frequencies) {
  const auto [factor, low, high, context] = scaling;
  for (float& frequency : frequencies) {
    // PyTorch divides a number by a tensor as a reciprocal and a product.
    const float wavelength = 1 / frequency * (2 * std::numbers::pi_v<float>);
    if (wavelength > context / low) {
      frequency /= factor;
    } else if (wavelength > context / high) {
      const float kept = (1 / wavelength * context - low) / (high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

std::vector<float> yarn_frequencies(float theta, int64_t dims, const YarnScaling& scaling) {
  const auto couple_that_turns = [&](double times) {
    return dims * std::log(scaling.original_context / (times * 2 * std::numbers::pi)) /
           (2 * std::log(double{theta}));
  };
  double low = couple_that_turns(scaling.beta_fast);
  double high = couple_that_turns(scaling.beta_slow);
  low = std::max(scaling.whole_couples ? std::floor(low) : low, 0.0);
  high = std::min<double>(scaling.whole_couples ? std::ceil(high) : high, dims - 1);
  const auto span = static_cast<float>(low == high ? 0.001 : high - low);

  std::vector<float> frequencies(dims / 2);
  for (int64_t i = 0; i < dims / 2; ++i) {
    const float period = positions_per_radian(theta, i, dims);
    const float kept = 1 - std::clamp((i - static_cast<float>(low)) / span, 0.0F, 1.0F);
    frequencies[i] = 1 / (scaling.factor * period) * (1 - kept) + 1 / period * kept;
  }
  return frequencies;
}

float yarn_gain(float factor, float slope) {
  return factor <= 1 ? 1 : static_cast<float>(1 + slope * std::log(double{factor}));
}

}  // namespace tacit
