// The 8-bit floats within weight blocks, over their whole range. Random weights seldom reach its
// ends.

#include <gtest/gtest.h>

#include <numeric>

#include "backend/weight_values.h"
#include "checkpoint/blocks.h"

namespace tacit::test {
namespace {

// Each block is one row.
template <class Block>
void expect_kernels_decode(WeightType type, const std::vector<Block>& blocks) {
  const Tensor tensor{
      Block::kName, type, {std::ssize(blocks), Block::kValues}, std::as_bytes(std::span(blocks))};
  std::vector<float> expected(blocks.size() * Block::kValues);
  tensor.decode_rows(0, expected);
  expect_kernels_use(tensor, expected);
}

TEST(SmallFloats, KernelsReadMxfp4ScalesUpTo2To100) {
  std::vector<BlockMXFP4> blocks(127 + 101);
  for (size_t row = 0; row < blocks.size(); ++row) {
    blocks[row].exponent = row;
    std::iota(blocks[row].nibbles.begin(), blocks[row].nibbles.end(), row);
  }
  expect_kernels_decode(WeightType::kMXFP4, blocks);
}

TEST(SmallFloats, KernelsReadEveryNvfp4Scale) {
  std::vector<BlockNVFP4> blocks(256);
  for (size_t row = 0; row < blocks.size(); ++row) {
    std::iota(blocks[row].scales.begin(), blocks[row].scales.end(), row);
    std::iota(blocks[row].nibbles.begin(), blocks[row].nibbles.end(), row);
  }
  expect_kernels_decode(WeightType::kNVFP4, blocks);
}

TEST(SmallFloats, KernelsReadEveryFp8Number) {
  std::vector<BlockFP8> blocks(2, {.scale = 0.3F});
  for (size_t sign = 0; sign < 2; ++sign) {
    std::iota(blocks[sign].codes.begin(), blocks[sign].codes.end() - 1, 128 * sign);  // all but NaN
  }
  expect_kernels_decode(WeightType::kFP8, blocks);
}

}  // namespace
}  // namespace tacit::test
