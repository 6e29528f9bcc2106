#include "backend/random_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "checkpoint/blocks.h"

namespace tacit::test {
namespace {

// Cuts off the low bits.
uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value * 0x1p-112F);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
}

uint8_t magnitude_to_e4m3(float value) {
  const auto bits = std::bit_cast<uint32_t>(std::abs(value) * 0x1p-120F);
  return static_cast<uint8_t>(std::min(bits >> 20, 0x7eU));
}

// Sets each floating-point field of a block to about draw().
template <class Block, class Draw>
void set_scales(Block& block, const Draw& draw) {
  if constexpr (std::is_same_v<Block, BlockF32>) {
    block.stored = draw();
  } else if constexpr (std::is_same_v<Block, BlockF16>) {
    block.bits = float_to_f16(draw());
  } else if constexpr (std::is_same_v<Block, BlockBF16>) {
    block.bits = float_to_bf16(draw());
  } else if constexpr (std::is_same_v<Block, BlockINT4>) {
    block.scale = float_to_bf16(draw());
  } else if constexpr (std::is_same_v<Block, BlockFP8>) {
    block.scale = draw();
    for (uint8_t& code : block.codes) code -= (code & 0x7f) == 0x7f ? 1 : 0;  // never a NaN
  } else if constexpr (std::is_same_v<Block, BlockMXFP4>) {
    block.exponent = static_cast<uint8_t>(std::bit_cast<uint32_t>(draw()) >> 23);
  } else if constexpr (std::is_same_v<Block, BlockNVFP4>) {
    for (uint8_t& scale : block.scales) scale = magnitude_to_e4m3(draw());
  } else if constexpr (std::is_same_v<Block, BlockIQ1M>) {
    const uint16_t unit = float_to_f16(draw());
    for (int i = 0; i < 4; ++i) {
      block.scales[i] = static_cast<uint16_t>(block.scales[i] >> 4 | bit_field(unit, i, 4) << 12);
    }
  } else if constexpr (requires { block.scales.scale_unit; }) {
    set_scales(block.scales, draw);
  } else {
    if constexpr (requires { block.scale; }) block.scale = float_to_f16(draw());
    if constexpr (requires { block.offset; }) block.offset = float_to_f16(draw());
    if constexpr (requires { block.scale_unit; }) block.scale_unit = float_to_f16(draw());
    if constexpr (requires { block.minimum_unit; }) block.minimum_unit = float_to_f16(draw());
  }
}

template <class Block, class Draw>
Block random_block(std::mt19937& random, const Draw& draw) {
  Block block{};
  if constexpr (Block::kValues > 1) {
    std::array<uint32_t, sizeof(Block) / 4 + 1> words{};
    std::ranges::generate(words, std::ref(random));
    std::memcpy(&block, words.data(), sizeof block);
  }
  set_scales(block, draw);
  return block;
}

// The root mean square of the values when the scales are 1.
template <class Block>
float unit_size() {
  constexpr int kBlocks = 16;
  std::mt19937 random(1);
  float squares = 0;
  for (int count = 0; count < kBlocks; ++count) {
    const auto block = random_block<Block>(random, [] { return 1.0F; });
    for (int i = 0; i < Block::kValues; ++i) {
      const float value = block.value(i, codebooks());
      squares += value * value;
    }
  }
  return std::sqrt(squares / (kBlocks * Block::kValues));
}

}  // namespace

void fill_random_weights(WeightType type, float size, std::mt19937& random,
                         std::span<std::byte> blocks) {
  visit_block(type, [&]<class Block>(std::type_identity<Block>) {
    std::normal_distribution<float> gaussian(0, size / unit_size<Block>());
    for (size_t at = 0; at < blocks.size(); at += sizeof(Block)) {
      const auto block = random_block<Block>(random, [&] { return gaussian(random); });
      std::memcpy(&blocks[at], &block, sizeof block);
    }
  });
}

}  // namespace tacit::test
