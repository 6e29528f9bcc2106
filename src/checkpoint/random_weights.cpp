#include "checkpoint/random_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "checkpoint/blocks.h"

namespace tacit {
namespace {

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
    block.bits = truncate_to_f16(draw());
  } else if constexpr (std::is_same_v<Block, BlockBF16>) {
    block.bits = float_to_bf16(draw());
  } else if constexpr (std::is_same_v<Block, BlockINT4>) {
    block.scale = float_to_bf16(draw());
  } else if constexpr (requires { block.scale_and_zero; }) {
    // Real zero points lie near the middle.
    block.scale_and_zero = uint32_t{float_to_bf16(draw())} << 16 | (6 + block.zero() % 4);
  } else if constexpr (std::is_same_v<Block, BlockFP8>) {
    block.scale = draw();
    for (uint8_t& code : block.codes) code -= (code & 0x7f) == 0x7f ? 1 : 0;  // never a NaN
  } else if constexpr (std::is_same_v<Block, BlockMXFP4>) {
    block.exponent = static_cast<uint8_t>(std::bit_cast<uint32_t>(draw()) >> 23);
  } else if constexpr (std::is_same_v<Block, BlockNVFP4>) {
    for (uint8_t& scale : block.scales) scale = magnitude_to_e4m3(draw());
  } else if constexpr (std::is_same_v<Block, BlockIQ1M>) {
    const uint16_t unit = truncate_to_f16(draw());
    for (int i = 0; i < 4; ++i) {
      block.scales[i] = static_cast<uint16_t>(block.scales[i] >> 4 | bit_field(unit, i, 4) << 12);
    }
  } else if constexpr (requires { block.scales.scale_unit; }) {
    set_scales(block.scales, draw);
  } else {
    if constexpr (requires { block.scale; }) block.scale = truncate_to_f16(draw());
    if constexpr (requires { block.offset; }) block.offset = truncate_to_f16(draw());
    if constexpr (requires { block.scale_unit; }) block.scale_unit = truncate_to_f16(draw());
    if constexpr (requires { block.minimum_unit; }) block.minimum_unit = truncate_to_f16(draw());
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

// Layers add little to a token's embedding, so that tokens stay apart.
float typical_size(const Tensor& tensor) {
  const auto has = [&](std::string_view part) {
    return tensor.name.find(part) != std::string::npos;
  };
  if (tensor.shape.size() == 1) return 0.05F;
  if (has("token_embd")) return 1;
  const bool adds = has("attn_output") || has("ffn_down");
  return (adds ? 0.3F : 1) / std::sqrt(static_cast<float>(tensor.shape.back()));
}

// A tensor that is no larger than its pool is the pool itself.
class PooledRows final : public RowSource {
 public:
  PooledRows(Tensor tensor, int64_t pool_values)
      : tensor_(std::move(tensor)),
        pool_rows_(std::clamp<int64_t>(pool_values / tensor_.shape.back(), 1, tensor_.rows())) {}

  void read(int64_t first, int64_t count, std::byte* out) const override {
    std::call_once(filled_, [this] { fill_pool(); });
    const int64_t row_bytes = tensor_.row_bytes();
    const int64_t block_bytes = block_layout(tensor_.type).bytes;
    for (int64_t row = first; row < first + count; ++row, out += row_bytes) {
      const int64_t start = (row % pool_rows_) * row_bytes + row / pool_rows_ * block_bytes;
      const int64_t wrapped = start % std::ssize(pool_);
      const int64_t head = std::min(row_bytes, std::ssize(pool_) - wrapped);
      std::memcpy(out, &pool_[wrapped], head);
      std::memcpy(out + head, pool_.data(), row_bytes - head);
    }
  }

  void advise(int64_t /*first*/, int64_t /*count*/, PageAdvice /*advice*/) const override {}

 private:
  void fill_pool() const {
    std::seed_seq seed(tensor_.name.begin(), tensor_.name.end());
    std::mt19937 random(seed);
    pool_.resize(pool_rows_ * tensor_.row_bytes());
    fill_random_weights(tensor_.type, typical_size(tensor_), random, pool_);
    if (tensor_.type != WeightType::kF32 || !tensor_.name.ends_with("norm.weight")) return;
    for (float& value : std::span(reinterpret_cast<float*>(pool_.data()), pool_.size() / 4))
      ++value;
  }

  Tensor tensor_;
  int64_t pool_rows_;
  mutable std::once_flag filled_;
  mutable std::vector<std::byte> pool_;
};

}  // namespace

Tensor random_tensor(std::string_view name, const Shape& shape, WeightType type,
                     int64_t pool_values) {
  Tensor tensor{.name = std::string(name), .type = type, .shape = shape};
  tensor.source = std::make_shared<PooledRows>(tensor, pool_values);
  return tensor;
}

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

}  // namespace tacit
