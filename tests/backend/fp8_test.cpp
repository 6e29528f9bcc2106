// The FP8 row format.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"
#include "backend/fp8.h"
#include "base/arithmetic.h"

namespace tacit::test {
namespace {

// From the format's definition: a sign, 4 bits of exponent with a bias of 7, and 3 of mantissa.
float e4m3_value(int code) {
  const int exponent = code >> 3 & 15;
  const int mantissa = code & 7;
  const float magnitude =
      exponent == 0 ? std::ldexp(1.F * mantissa, -9) : std::ldexp(8.F + mantissa, exponent - 10);
  return code >= 128 ? -magnitude : magnitude;
}

std::vector<float> round_trip(const cpu::Kernels& kernels, const std::vector<float>& values) {
  const int64_t width = std::ssize(values);
  std::vector<std::byte> row(fp8_row_bytes(width));
  encode_fp8_row(values, row.data());
  std::vector<float> decoded(round_up(width, cpu::kRunValues));
  const std::byte* codes = row.data();
  kernels.widen_fp8(&codes, 1, width, cpu::InputForm::kFloat,
                    reinterpret_cast<std::byte*>(decoded.data()));
  decoded.resize(width);
  return decoded;
}

TEST(Fp8, RoundsToTheNearestCodeWithTiesToEvenAtAnyScale) {
  for (const float scale : {1.F, 0x1p-40F, 0x1p30F}) {
    std::vector<float> values{448 * scale};
    std::vector<float> expected = values;
    for (int code = 0; code < 254; ++code) {
      if (code == 126 || code == 127) continue;  // the next code is NaN, or has the other sign
      const float low = e4m3_value(code) * scale;
      const float high = e4m3_value(code + 1) * scale;
      for (const float share : {0.F, 0.49F, 0.5F, 0.51F}) {
        values.push_back(low + share * (high - low));
        expected.push_back(share > 0.5F || (share == 0.5F && code % 2 == 1) ? high : low);
      }
    }
    for (const cpu::Kernels* kernels : cpu::usable_kernels()) {
      EXPECT_EQ(round_trip(*kernels, values), expected) << kernels->name << ", scale " << scale;
    }
  }
}

TEST(Fp8, NeverSaturatesAndNeverHidesANan) {
  const cpu::Kernels& kernels = *cpu::usable_kernels().front();
  EXPECT_THAT(round_trip(kernels, {500, -3, 0}), ::testing::ElementsAre(512, -3, 0));
  EXPECT_THAT(round_trip(kernels, {0, 0}), ::testing::Each(0));
  EXPECT_THAT(round_trip(kernels, {1, INFINITY}), ::testing::Each(::testing::IsNan()));
  EXPECT_THAT(round_trip(kernels, {NAN, 1}), ::testing::Each(::testing::IsNan()));
}

}  // namespace
}  // namespace tacit::test
