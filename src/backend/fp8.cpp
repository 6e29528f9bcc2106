#include "backend/fp8.h"

#include <cstring>

namespace tacit {

void encode_fp8_row(std::span<const float> values, std::byte* row) {
  uint32_t largest = 0;
  for (const float value : values) largest = std::max(largest, magnitude_bits(value));
  const float scale = fp8_scale(largest);
  const float inverse = 1 / scale;
  std::memcpy(row + values.size(), &scale, sizeof scale);
  std::ranges::transform(values, row, [&](float value) { return fp8_code(value, inverse); });
}

float fp8_row_scale(const std::byte* row, int64_t width) {
  float scale = 0;
  std::memcpy(&scale, row + width, sizeof scale);
  return scale;
}

}  // namespace tacit
