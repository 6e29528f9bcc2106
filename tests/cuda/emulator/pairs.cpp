#include "cuda/emulator/pairs.h"

#include <bit>
#include <cmath>

#include "base/float16.h"

namespace tacit::emulator {
namespace {

uint32_t narrow(float value) {
  return std::isnan(value) ? 0x7fff : float_to_bf16(value);
}

// A double holds the product exactly. Moving an inexact float to its odd neighbour makes the second
// rounding give what a single one would.
[[gnu::always_inline]] inline uint32_t fused(uint16_t a, uint16_t b, uint16_t c) {
  const double exact = double{bf16_to_float(a)} * bf16_to_float(b) + bf16_to_float(c);
  const auto near = static_cast<float>(exact);
  if (near == exact || !std::isfinite(near)) return narrow(near);
  const uint32_t beyond = std::abs(near) > std::abs(exact) ? 1 : 0;
  return narrow(std::bit_cast<float>((std::bit_cast<uint32_t>(near) - beyond) | 1));
}

}  // namespace

uint32_t make_pair(float first, float second) {
  return narrow(first) | narrow(second) << 16;
}

uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  return fused(a, b, c) | fused(a >> 16, b >> 16, c >> 16) << 16;
}

}  // namespace tacit::emulator
