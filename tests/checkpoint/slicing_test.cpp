#include "checkpoint/slicing.h"

#include <gtest/gtest.h>

#include <cstring>
#include <deque>
#include <random>

#include "base/buffer.h"
#include "checkpoint/assembly/coded_rows.h"
#include "checkpoint/assembly/stacks.h"

namespace tacit {
namespace {

constexpr int64_t kRows = 6;
constexpr int64_t kColumns = 768;

class Slicing : public ::testing::Test {
 protected:
  // Bytes below 64 are finite in every float format.
  Tensor random_tensor(WeightType type, const Shape& shape, int64_t bytes) {
    std::vector<std::byte>& data = memory_.emplace_back(bytes);
    for (std::byte& byte : data) byte = static_cast<std::byte>(random_() % 64);
    return {.type = type, .shape = shape, .data = data};
  }

  Tensor random_tensor(WeightType type, const Shape& shape) {
    return random_tensor(type, shape, Tensor{.type = type, .shape = shape}.stored_size());
  }

  static void expect_parts_hold_their_values(const Tensor& stack) {
    SCOPED_TRACE(block_layout(stack.type).name);
    std::vector<float> all(stack.rows() * kColumns);
    stack.decode_rows(0, all);
    const int64_t block = std::max<int64_t>(block_layout(stack.type).values, 32);
    for (const Range columns : {Range{0, kColumns}, {block, kColumns - block}}) {
      const TensorPart part{{2, 0, 2}, {1, 5}, columns};
      std::vector<float> expected;
      for (const int64_t matrix : part.matrices) {
        for (int64_t row = part.rows.begin; row < part.rows.end; ++row) {
          const float* values = &all[(matrix * kRows + row) * kColumns];
          expected.insert(expected.end(), values + columns.begin, values + columns.end);
        }
      }
      const Tensor slice = slice_tensor(stack, part);
      ASSERT_EQ(slice.shape, (Shape{3, 4, columns.size()}));
      std::vector<float> got(expected.size());
      slice.decode_rows(0, got);
      EXPECT_TRUE(got == expected);

      Buffer scratch;
      std::vector<std::byte> read(2 * slice.row_bytes());
      for (const int64_t first : {3, 5}) {  // across two matrices, and within one
        slice.read_rows(first, 2, read.data());
        EXPECT_EQ(std::memcmp(slice.view_rows(first, 2, scratch), read.data(), read.size()), 0);
      }
    }
  }

 private:
  std::mt19937 random_{1};
  std::deque<std::vector<std::byte>> memory_;
};

TEST_F(Slicing, APartOfAnyTypeKeepsItsValuesAndFactors) {
  for (const WeightType type : all_weight_types()) {
    Tensor stack = random_tensor(type, {3, kRows, kColumns});
    stack.scales = {2, 3, 5};
    expect_parts_hold_their_values(stack);
  }
}

TEST_F(Slicing, SoDoesAPartOfCodesAndScalesThatIsCutInsideATile) {
  using Code = CodedMatrix::Code;
  struct Format {
    Code code;
    WeightType scale_type;
    int64_t tile_columns;
  };
  for (const auto& [code, scale_type, tile_columns] : {Format{Code::kE4M3, WeightType::kF32, 256},
                                                       {Code::kE4M3, WeightType::kF32, 48},
                                                       {Code::kE2M1, WeightType::kF32, 16},
                                                       {Code::kInt4, WeightType::kBF16, 128}}) {
    std::vector<Tensor> matrices(3);
    for (Tensor& matrix : matrices) {
      const int64_t code_bytes = code == Code::kE4M3 ? kColumns : kColumns / 2;
      const Shape tiles{kRows, kColumns / tile_columns};
      matrix = join_codes_and_scales(
          {.code = code,
           .rows = kRows,
           .columns = kColumns,
           .tile_columns = tile_columns,
           .codes = random_tensor(WeightType::kF32, {kRows, code_bytes}, kRows * code_bytes),
           .scales = code == Code::kE2M1 ? random_tensor(scale_type, tiles, tiles[0] * tiles[1])
                                         : random_tensor(scale_type, tiles)});
    }
    expect_parts_hold_their_values(stack_matrices("experts", matrices));
  }
}

}  // namespace
}  // namespace tacit
