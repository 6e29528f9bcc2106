#pragma once

#include <cstdint>

namespace tacit {

// Rounds a term to a multiple of 2^-32, if it is smaller than 2^19. Doubles add such terms without
// rounding while the sum stays below 2^21, so it has the same bits in any order, whichever rank
// adds which term. Larger sums only lose that property, and infinities and NaNs pass through.
constexpr double exact_term(float value) {
  constexpr double kShift = 0x1.8p20;  // its last bit is worth 2^-32
  return (static_cast<double>(value) + kShift) - kShift;
}

inline void add_exact_terms(const float* values, float factor, int64_t count, double* sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] += exact_term(factor * values[i]);
}

}  // namespace tacit
