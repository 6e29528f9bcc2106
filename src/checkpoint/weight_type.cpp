#include "checkpoint/weight_type.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "checkpoint/blocks.h"

namespace tacit {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

template <class Block>
void decode_blocks(const std::byte* bytes, std::span<float> out) {
  const Codebooks& books = codebooks();
  for (size_t first = 0; first < out.size(); first += Block::kValues, bytes += sizeof(Block)) {
    Block block;
    std::memcpy(&block, bytes, sizeof block);
    for (int i = 0; i < Block::kValues; ++i) out[first + i] = block.value(i, books);
  }
}

constexpr auto kTypes = [] {
  std::array<WeightType, kWeightTypes> types{};
  for (int index = 0; index < kWeightTypes; ++index) types[index] = static_cast<WeightType>(index);
  return types;
}();

constexpr auto kLayouts = [] {
  std::array<BlockLayout, kWeightTypes> layouts{};
  for (int index = 0; index < kWeightTypes; ++index) {
    visit_block(kTypes[index], [&]<class Block>(std::type_identity<Block>) {
      layouts[index] = {Block::kName, Block::kValues, sizeof(Block)};
    });
  }
  return layouts;
}();

}  // namespace

std::span<const WeightType> all_weight_types() {
  return kTypes;
}

const BlockLayout& block_layout(WeightType type) {
  return kLayouts[static_cast<size_t>(type)];
}

std::optional<WeightType> find_weight_type(std::string_view name) {
  for (const WeightType type : kTypes) {
    if (block_layout(type).name == name) return type;
  }
  return std::nullopt;
}

int64_t stored_bytes(WeightType type, int64_t values) {
  const BlockLayout& layout = block_layout(type);
  check(values % layout.values == 0, "the values fill whole blocks");
  return values / layout.values * layout.bytes;
}

void decode_weights(WeightType type, const std::byte* blocks, std::span<float> out) {
  check(std::ssize(out) % block_layout(type).values == 0, "the values fill whole blocks");
  visit_block(type,
              [&]<class Block>(std::type_identity<Block>) { decode_blocks<Block>(blocks, out); });
}

}  // namespace tacit
