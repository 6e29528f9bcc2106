#pragma once

#include "backend/cuda/kernels/product.h"

// Wide products on the 8-bit tensor cores. Each chunk of an input is rounded as the CPU rounds it:
// to whole multiples of a step, which is a 127th of its largest magnitude.
namespace tacit::cuda {

// The types whose weights are signed bytes times a step for each chunk, less any minimum. Where a
// step covers only 16 columns, a chunk would take two instructions, as it does in BF16.
inline constexpr std::array kInt8WeightTypes = {
    WeightType::kQ8_0, WeightType::kQ4_K,  WeightType::kQ5_K,   WeightType::kQ4_0,
    WeightType::kINT4, WeightType::kMXFP4, WeightType::kIQ4_NL, WeightType::kIQ4_XS};

// The most whose sums fit the registers.
inline constexpr int kInt8BlockRows = 96;

// A rounded row takes this much for each kInputMultiple values.
inline constexpr int kRoundedSpanBytes = 320;

constexpr int64_t rounded_row_bytes(int64_t width) {
  return (width + kInputMultiple - 1) / kInputMultiple * kRoundedSpanBytes;
}

// Where the rows are choices of `experts`, only those of an expert in `range` have values.
struct ChosenRows {
  const int32_t* experts = nullptr;
  Range range;
};

// Writes the rounded rows to `memory`, and returns them as the input of multiply_wide_int8().
Staged round_to_int8(Stream& stream, Rows in, std::byte* memory, ChosenRows chosen = {});

// Plainly or by expert, in blocks of kInt8BlockRows, for tiles of one of kInt8WeightTypes.
void multiply_wide_int8(Stream& stream, const WideProduct& job);

}  // namespace tacit::cuda
