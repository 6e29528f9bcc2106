#include "checkpoint/rope.h"

#include <cmath>
#include <numbers>

namespace tacit {

std::vector<float> rope_frequencies(float theta, int64_t dims) {
  std::vector<float> frequencies(dims / 2);
  for (int64_t i = 0; i < dims / 2; ++i) {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(dims);
    frequencies[i] = 1 / static_cast<float>(std::pow(double{theta}, double{exponent}));
  }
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

}  // namespace tacit
