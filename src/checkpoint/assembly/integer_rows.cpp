#include "checkpoint/assembly/integer_rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "base/float16.h"
#include "checkpoint/assembly/stored_rows.h"
#include "checkpoint/slicing.h"
#include "checkpoint/tensor_table.h"

namespace tacit {
namespace {

using IntegerLayout = IntegerMatrix::Layout;

constexpr int64_t kCodeRun = 32;
using CodeRun = std::array<uint8_t, kCodeRun>;

// Q8_0 has F16 scales. Times this, a BF16 from 2^-27 to 63 is one exactly, and real ones all are.
constexpr float kBf16ScaleFactor = 1024;

WeightType integer_block_type(const IntegerMatrix& matrix) {
  const auto fits = [&](int64_t block) {
    return matrix.columns % block == 0 && matrix.group % block == 0;
  };
  if (matrix.scales.type == WeightType::kF32 || !fits(kCodeRun)) return WeightType::kF32;
  if (matrix.bits == 8) return WeightType::kQ8_0;
  return fits(128) ? WeightType::kUINT4_128 : WeightType::kUINT4;
}

uint32_t word_at(const StoredRows& tensor, int64_t row, int64_t index) {
  uint32_t word = 0;
  std::memcpy(&word, tensor.row(row) + index * sizeof word, sizeof word);
  return word;
}

// Which field of its word AWQ gives a row.
int awq_field(int64_t row) {
  return static_cast<int>(row % 8 / 2 + row % 2 * 4);
}

class IntegerRows final : public ColumnSource {
 public:
  IntegerRows(IntegerMatrix matrix, WeightType type, float scale_factor)
      : matrix_(std::move(matrix)), type_(type), scale_factor_(scale_factor) {
    if (matrix_.zeros) zeros_.emplace(*matrix_.zeros);
  }

  void read(int64_t first, int64_t count, std::byte* out) const override {
    read_columns(first, count, {0, matrix_.columns}, out);
  }

  // Some rows go along together, since in most layouts their codes share cache lines.
  void read_columns(int64_t first, int64_t count, Range columns, std::byte* out) const override {
    constexpr int64_t kRowsTogether = 32;
    require_columns_in_order(columns);
    const int64_t row_bytes = stored_bytes(type_, columns.size());
    const BlockLayout& block = block_layout(type_);
    for (int64_t done = 0; done < count; done += kRowsTogether) {
      std::byte* blocks = out;
      for (int64_t column = columns.begin; column < columns.end;
           column += block.values, blocks += block.bytes) {
        for (int64_t row = done; row < std::min(count, done + kRowsTogether); ++row) {
          write_block(first + row, column, blocks + row * row_bytes);
        }
      }
    }
  }

  void advise(int64_t first, int64_t count, PageAdvice advice) const override {
    codes_.advise(has_rows() ? Range{first, first + count} : Range{0, codes_.rows()}, advice);
  }

 private:
  bool has_rows() const {
    return matrix_.layout == IntegerLayout::kRows || matrix_.layout == IntegerLayout::kSignedRows;
  }
  int middle() const { return 1 << (matrix_.bits - 1); }
  int field_of(uint32_t word, int64_t field) const {
    return static_cast<int>(word >> (field * matrix_.bits & 31)) & (2 * middle() - 1);
  }
  int64_t word_with(int64_t field) const { return field * matrix_.bits / 32; }

  void require_columns_in_order(Range columns) const {
    if (!matrix_.column_groups) return;
    const StoredRows groups(*matrix_.column_groups);
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      if (word_at(groups, column, 0) == column / matrix_.group) continue;
      reject_tensor(*matrix_.column_groups, "reorders the columns, which is not supported");
    }
  }

  // Those of `count` columns from `column`, all unsigned.
  CodeRun codes_at(int64_t row, int64_t column, int64_t count = kCodeRun) const {
    CodeRun codes{};
    const auto fill = [&](const auto& code_at) {
      for (int64_t i = 0; i < count; ++i) codes[i] = static_cast<uint8_t>(code_at(column + i));
    };
    switch (matrix_.layout) {
      case IntegerLayout::kRows:
        fill([&](int64_t at) { return field_of(word_at(codes_, row, word_with(at)), at); });
        break;
      case IntegerLayout::kSignedRows:
        fill([&](int64_t at) { return std::to_integer<int8_t>(codes_.row(row)[at]) + middle(); });
        break;
      case IntegerLayout::kGptq:
      case IntegerLayout::kGptqLessOne:
        fill([&](int64_t at) { return field_of(word_at(codes_, word_with(at), row), at); });
        break;
      case IntegerLayout::kAwq:
        fill([&](int64_t at) { return field_of(word_at(codes_, at, row / 8), awq_field(row)); });
        break;
    }
    return codes;
  }

  int zero_at(int64_t row, int64_t group) const {
    if (!zeros_) return middle();
    if (matrix_.zeros->foreign_type == "I8") {
      return std::to_integer<int8_t>(zeros_->row(row)[group]) + middle();
    }
    if (has_rows()) return field_of(word_at(*zeros_, word_with(row), group), row);
    uint32_t word = word_at(*zeros_, group, word_with(row));
    // A zero point of 0 has borrowed from the next field, so the whole word is added to.
    if (matrix_.layout == IntegerLayout::kGptqLessOne) word += ~0U / (2 * middle() - 1);
    return field_of(word, matrix_.layout == IntegerLayout::kAwq ? awq_field(row) : row);
  }

  float scale_at(int64_t row, int64_t group) const {
    const WeightType type = matrix_.scales.type;
    const std::byte* stored = has_rows() ? scales_.row(row) + stored_bytes(type, group)
                                         : scales_.row(group) + stored_bytes(type, row);
    float scale = 0;
    decode_weights(type, stored, {&scale, 1});
    return scale;
  }

  void write_block(int64_t row, int64_t column, std::byte* out) const {
    const float scale = scale_at(row, column / matrix_.group);
    const int zero = zero_at(row, column / matrix_.group);
    if (type_ == WeightType::kF32) {
      const float value = scale * static_cast<float>(codes_at(row, column, 1)[0] - zero);
      std::memcpy(out, &value, sizeof value);
    } else if (type_ == WeightType::kQ8_0) {
      write_q8(scale, zero, codes_at(row, column), out);
    } else {
      const uint32_t scale_and_zero = std::bit_cast<uint32_t>(scale) | (zero & 15);
      std::memcpy(out, &scale_and_zero, sizeof scale_and_zero);
      out += sizeof scale_and_zero;
      for (int64_t done = 0; done < block_layout(type_).values; done += kCodeRun) {
        const CodeRun codes = codes_at(row, column + done);
        for (int64_t i = 0; i < kCodeRun / 2; ++i) {
          *out++ = static_cast<std::byte>(codes[i] | codes[i + kCodeRun / 2] << 4);
        }
      }
    }
  }

  void write_q8(float scale, int zero, CodeRun codes, std::byte* out) const {
    constexpr float kLargestF16 = 65504;
    if (zero != middle())
      reject_tensor(matrix_.codes, "is asymmetric INT8, which is not supported");
    if (!(std::abs(scale * scale_factor_) <= kLargestF16)) {
      reject_tensor(matrix_.scales, "has a scale that is too large for INT8");
    }
    const uint16_t half = truncate_to_f16(scale * scale_factor_);
    for (uint8_t& code : codes) code ^= 0x80;
    std::memcpy(out, &half, sizeof half);
    std::memcpy(out + sizeof half, codes.data(), codes.size());
  }

  IntegerMatrix matrix_;
  WeightType type_;
  float scale_factor_;
  StoredRows codes_{matrix_.codes};
  StoredRows scales_{matrix_.scales};
  std::optional<StoredRows> zeros_;
};

}  // namespace

Tensor join_integers(const IntegerMatrix& matrix) {
  const WeightType type = integer_block_type(matrix);
  const bool rescales = type == WeightType::kQ8_0 && matrix.scales.type == WeightType::kBF16;
  Tensor tensor{
      .name = matrix.codes.name,
      .type = type,
      .shape = {matrix.rows, matrix.columns},
      .file = matrix.codes.file,
      .source = std::make_shared<IntegerRows>(matrix, type, rescales ? kBf16ScaleFactor : 1)};
  if (rescales) tensor.scales = {1 / kBf16ScaleFactor};
  return tensor;
}

}  // namespace tacit
