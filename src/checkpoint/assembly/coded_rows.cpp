#include "checkpoint/assembly/coded_rows.h"

#include <cmath>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "base/arithmetic.h"
#include "base/float16.h"
#include "checkpoint/assembly/stored_rows.h"
#include "checkpoint/blocks/simple.h"
#include "checkpoint/slicing.h"

namespace tacit {
namespace {

using Code = CodedMatrix::Code;
using Bytes16 = uint8_t __attribute__((vector_size(16)));
using Halves2 = uint64_t __attribute__((vector_size(16)));

// The 32 nibbles of 16 bytes, in order and a byte each.
struct Nibbles {
  explicit Nibbles(const std::byte* packed) {
    Bytes16 bytes;
    std::memcpy(&bytes, packed, sizeof bytes);
    const Bytes16 low = bytes & 15;
    const Bytes16 high = bytes >> 4;
    first = reinterpret_cast<Halves2>(
        __builtin_shufflevector(low, high, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
    second = reinterpret_cast<Halves2>(__builtin_shufflevector(low, high, 8, 24, 9, 25, 10, 26, 11,
                                                               27, 12, 28, 13, 29, 14, 30, 15, 31));
  }

  Halves2 first;
  Halves2 second;
};

void write_nibbles(Halves2 low, Halves2 high, std::byte* out) {
  const Halves2 bytes = low | high << 4;
  std::memcpy(out, &bytes, sizeof bytes);
}

WeightType block_type(const CodedMatrix& matrix) {
  WeightType type = WeightType::kF32;
  if (matrix.code == Code::kE4M3) type = WeightType::kFP8;
  if (matrix.code == Code::kE2M1) type = matrix.exponents ? WeightType::kMXFP4 : WeightType::kNVFP4;
  if (matrix.code == Code::kInt4 && matrix.scales.type != WeightType::kF32) {
    type = matrix.scales.type == WeightType::kBF16 ? WeightType::kINT4 : WeightType::kQ4_0;
  }
  const int64_t block = block_layout(type).values;
  const bool scales_fit = type == WeightType::kNVFP4 || matrix.tile_columns % block == 0;
  if (scales_fit && matrix.columns % block == 0) return type;
  // A power of two leaves a code's few bits as they are.
  return matrix.exponents ? WeightType::kBF16 : WeightType::kF32;
}

class CodedRows final : public ColumnSource {
 public:
  CodedRows(const CodedMatrix& matrix, WeightType type)
      : type_(type),
        code_(matrix.code),
        exponents_(matrix.exponents),
        scale_type_(matrix.scales.type),
        columns_(matrix.columns),
        tile_rows_(matrix.tile_rows),
        tile_columns_(matrix.tile_columns),
        codes_(matrix.codes),
        scales_(matrix.scales) {}

  void read(int64_t first, int64_t count, std::byte* out) const override {
    read_columns(first, count, {0, columns_}, out);
  }

  void read_columns(int64_t first, int64_t count, Range columns, std::byte* out) const override {
    const int64_t row_bytes = stored_bytes(type_, columns.size());
    for (int64_t row = first; row < first + count; ++row, out += row_bytes) {
      const Row stored{codes_.row(row), scales_.row(row / tile_rows_)};
      if (type_ == WeightType::kF32 || type_ == WeightType::kBF16) {
        write_floats(stored, columns, out);
      } else if (type_ == WeightType::kMXFP4) {
        write_mxfp4(stored, columns, out);
      } else if (type_ == WeightType::kFP8) {
        write_fp8(stored, columns, out);
      } else if (type_ == WeightType::kNVFP4) {
        write_nvfp4(stored, columns, out);
      } else {
        write_int4(stored, columns, out);
      }
    }
  }

  void advise(int64_t first, int64_t count, PageAdvice advice) const override {
    codes_.advise({first, first + count}, advice);
    scales_.advise({first / tile_rows_, divide_up(first + count, tile_rows_)}, advice);
  }

 private:
  struct Row {
    const std::byte* codes;
    const std::byte* scales;
  };

  float scale_at(Row row, int64_t tile) const {
    if (exponents_) return std::ldexp(1.0F, std::to_integer<int>(row.scales[tile]) - 127);
    if (code_ == Code::kE2M1) {
      return BlockNVFP4{.scales = {std::to_integer<uint8_t>(row.scales[tile])}}.group_scale(0);
    }
    float scale = 0;
    decode_weights(scale_type_, row.scales + stored_bytes(scale_type_, tile), {&scale, 1});
    return scale;
  }

  float code_at(Row row, int64_t column) const {
    if (code_ == Code::kE4M3) return e4m3_to_float(std::to_integer<uint8_t>(row.codes[column]));
    const int nibble = bit_field(std::to_integer<uint8_t>(row.codes[column / 2]), column % 2, 4);
    return code_ == Code::kInt4 ? nibble - 8 : codebooks().e2m1_values[nibble];
  }

  // BF16 is the upper half of a float.
  void write_floats(Row row, Range columns, std::byte* out) const {
    const bool halves = type_ == WeightType::kBF16;
    float scale = scale_at(row, columns.begin / tile_columns_);
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      if (column % tile_columns_ == 0) scale = scale_at(row, column / tile_columns_);
      const float value = code_at(row, column) * scale;
      if (halves) {
        std::memcpy(out + (column - columns.begin) * 2,
                    reinterpret_cast<const std::byte*>(&value) + 2, 2);
      } else {
        std::memcpy(out + (column - columns.begin) * sizeof value, &value, sizeof value);
      }
    }
  }

  void write_fp8(Row row, Range columns, std::byte* out) const {
    for (int64_t column = columns.begin; column < columns.end; column += BlockFP8::kValues) {
      const float scale = scale_at(row, column / tile_columns_);
      std::memcpy(out, &scale, sizeof scale);
      std::memcpy(out + sizeof scale, row.codes + column, BlockFP8::kValues);
      out += sizeof(BlockFP8);
    }
  }

  void write_mxfp4(Row row, Range columns, std::byte* out) const {
    for (int64_t column = columns.begin; column < columns.end; column += BlockMXFP4::kValues) {
      *out = row.scales[column / BlockMXFP4::kValues];
      const Nibbles nibbles(row.codes + column / 2);
      write_nibbles(nibbles.first, nibbles.second, out + 1);
      out += sizeof(BlockMXFP4);
    }
  }

  // Of each 16 values, a block keeps the first 8 in low nibbles.
  void write_nvfp4(Row row, Range columns, std::byte* out) const {
    constexpr int64_t kScales = sizeof(BlockNVFP4::scales);
    row.codes += columns.begin / 2;
    for (int64_t column = columns.begin; column < columns.end; column += BlockNVFP4::kValues) {
      std::memcpy(out, row.scales + column / BlockNVFP4::kValues * kScales, kScales);
      out += kScales;
      for (int half = 0; half < 2; ++half, row.codes += sizeof(Bytes16), out += sizeof(Bytes16)) {
        const Nibbles nibbles(row.codes);
        write_nibbles(__builtin_shufflevector(nibbles.first, nibbles.second, 0, 2),
                      __builtin_shufflevector(nibbles.first, nibbles.second, 1, 3), out);
      }
    }
  }

  // Each block of a longer group repeats its scale.
  void write_int4(Row row, Range columns, std::byte* out) const {
    constexpr int64_t kScaleBytes = sizeof(BlockINT4::scale);
    row.scales += columns.begin / tile_columns_ * kScaleBytes;
    int64_t in_tile = columns.begin % tile_columns_;
    for (int64_t column = columns.begin; column < columns.end; column += BlockINT4::kValues) {
      std::memcpy(out, row.scales, kScaleBytes);
      const Nibbles nibbles(row.codes + column / 2);
      write_nibbles(nibbles.first, nibbles.second, out + kScaleBytes);
      out += sizeof(BlockINT4);
      in_tile += BlockINT4::kValues;
      if (in_tile < tile_columns_) continue;
      in_tile = 0;
      row.scales += kScaleBytes;
    }
  }

  WeightType type_;
  Code code_;
  bool exponents_;
  WeightType scale_type_;
  int64_t columns_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  StoredRows codes_;
  StoredRows scales_;
};

}  // namespace

Tensor join_codes_and_scales(const CodedMatrix& matrix) {
  const WeightType type = block_type(matrix);
  return {.name = matrix.codes.name,
          .type = type,
          .shape = {matrix.rows, matrix.columns},
          .file = matrix.codes.file,
          .source = std::make_shared<CodedRows>(matrix, type)};
}

}  // namespace tacit
