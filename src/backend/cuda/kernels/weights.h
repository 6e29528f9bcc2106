#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/stream.h"
#include "checkpoint/weight_type.h"

namespace tacit {
struct Codebooks;
}

namespace tacit::cuda {

// How a matrix lies on the card. kStored is its checkpoint's rows, and serves every type. The
// others are strips of 16 rows, cut into tiles that are laid out as forms.cuh says. kLowBit has a
// tile for each of its types, in low_bit_forms.cuh.
enum class Form : uint8_t { kStored, kQ4K, kQ5K, kQ6K, kQ8, kFp8, kNvfp4, kBf16, kLowBit };

inline constexpr int kStripRows = 16;
inline constexpr int kChunkColumns = 32;

struct TileShape {
  int chunks = 0;
  int bytes = 0;

  constexpr int columns() const { return chunks * kChunkColumns; }
};

// A tile takes the bytes that its weights take in the checkpoint.
constexpr TileShape tile_shape(Form form) {
  switch (form) {
    case Form::kQ4K:
    case Form::kNvfp4:
      return {8, kStripRows * 144};
    case Form::kQ5K:
      return {8, kStripRows * 176};
    case Form::kQ6K:
      return {8, kStripRows * 210};
    case Form::kQ8:
      return {4, kStripRows * 136};
    case Form::kFp8:
      return {4, kStripRows * 132};
    case Form::kBf16:
      return {2, kStripRows * 128};
    case Form::kLowBit:
      return {8, 0};
    case Form::kStored:
      break;
  }
  return {2, 0};
}

// A stack of matrices [outputs][inputs] on the card.
struct Weights {
  std::byte* data = nullptr;
  const float* factors = nullptr;  // one for each matrix, or null
  const Codebooks* books = nullptr;
  int64_t matrix_bytes = 0;
  int32_t strip_bytes = 0;
  int32_t row_bytes = 0;  // as stored
  int32_t outputs = 0;
  int32_t inputs = 0;
  int32_t tiles = 0;  // in a strip
  WeightType type = WeightType::kF32;
  Form form = Form::kStored;

  constexpr bool has_tiles_of(const Weights& other) const {
    return form == other.form && (form != Form::kLowBit || type == other.type);
  }
  constexpr bool is_plain() const { return type == WeightType::kF32 || type == WeightType::kBF16; }
  constexpr int strips() const { return (outputs + kStripRows - 1) / kStripRows; }
  constexpr int pairs() const { return (strips() + 1) / 2; }  // of strips

  // Not in kStored form.
  constexpr const std::byte* strip_at(int matrix, int strip) const {
    return data + matrix * matrix_bytes + int64_t{strip} * strip_bytes;
  }
};

// The fastest form for a type.
Form packed_form(WeightType type);

// Of one tile of a type in that form.
int tile_bytes(WeightType type);

// Lays out the stored rows at `stored`, `to.outputs` for each of `matrices`, in the form of `to`.
void pack_weights(Stream& stream, const std::byte* stored, int64_t matrices, const Weights& to);

}  // namespace tacit::cuda
