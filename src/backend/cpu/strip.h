#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/weight_type.h"

// The packed form of every weight type.
//
// A strip is 32 rows of a matrix, interleaved field by field: the 4-byte word at offset o of a
// stored row lies at 32 * o in the strip, followed by the same word of the other 31 rows. A block's
// lone narrow scale is interleaved likewise. So a vector load takes one word of several rows, each
// lane works on its own output with no horizontal sums, the kernels read memory as one stream, and
// the weights keep exactly their stored bits and size.
namespace tacit::cpu {

inline constexpr int64_t kStripRows = 32;

// The bytes from one word of a strip to the next.
inline constexpr int64_t kWordStride = 4 * kStripRows;

// Rows of a float type are padded with zeros to an even number of values.
int64_t strip_bytes(WeightType type, int64_t inputs);

// Of a whole matrix, whose last strip is padded.
int64_t packed_bytes(WeightType type, int64_t outputs, int64_t inputs);

// Packs `rows` adjacent stored rows of `inputs` values. Rows beyond those are zero in the strip.
void pack_strip(WeightType type, const std::byte* stored, int64_t rows, int64_t inputs,
                std::byte* strip);

// The reverse.
void unpack_strip(WeightType type, const std::byte* strip, int64_t rows, int64_t inputs,
                  std::byte* stored);

// Restores one row of a strip as it was stored.
void unpack_row(WeightType type, const std::byte* strip, int64_t row, int64_t inputs,
                std::byte* stored);

}  // namespace tacit::cpu
