#include "checkpoint/weight_type.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/float16.h"

namespace tacit {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

// The `index`-th field of `bits` bits in `word`, lowest first.
constexpr int field(uint32_t word, int index, int bits) {
  return static_cast<int>(word >> (index * bits) & ((1U << bits) - 1));
}

// Each block is laid out as in the file, and states the value at one position. Products are taken
// in ggml's order, so the results are the same floats.

struct BlockF32 {
  static constexpr int kValues = 1;
  float stored;

  float value(int /*i*/) const { return stored; }
};

struct BlockF16 {
  static constexpr int kValues = 1;
  uint16_t bits;

  float value(int /*i*/) const { return f16_to_float(bits); }
};

struct BlockBF16 {
  static constexpr int kValues = 1;
  uint16_t bits;

  float value(int /*i*/) const { return bf16_to_float(bits); }
};

struct BlockQ50 {
  static constexpr int kValues = 32;
  uint16_t scale;
  std::array<uint8_t, 4> high_bits;
  std::array<uint8_t, 16> nibbles;

  float value(int i) const {
    const int code = field(nibbles[i % 16], i / 16, 4) + 16 * field(high_bits[i / 8], i % 8, 1);
    return f16_to_float(scale) * (code - 16);
  }
};

struct BlockQ80 {
  static constexpr int kValues = 32;
  uint16_t scale;
  std::array<int8_t, 32> codes;

  float value(int i) const { return f16_to_float(scale) * codes[i]; }
};

// Heads a Q4_K or Q5_K block: a 6-bit scale and a 6-bit minimum for each group of 32 values.
struct GroupScales {
  uint16_t scale_unit;
  uint16_t minimum_unit;
  std::array<uint8_t, 12> packed;

  float apply(int group, int code) const {
    return f16_to_float(scale_unit) * unpack(group, 0) * code -
           f16_to_float(minimum_unit) * unpack(group, 1);
  }

  // `part` is 0 for the scale and 1 for the minimum.
  int unpack(int group, int part) const {
    const uint8_t byte = packed[4 * part + group % 4];
    return group < 4 ? byte & 63 : field(packed[4 + group], part, 4) + 16 * (byte >> 6);
  }
};

struct BlockQ4K {
  static constexpr int kValues = 256;
  GroupScales scales;
  std::array<uint8_t, 128> nibbles;

  float value(int i) const {
    return scales.apply(i / 32, field(nibbles[i / 64 * 32 + i % 32], i / 32 % 2, 4));
  }
};

struct BlockQ5K {
  static constexpr int kValues = 256;
  GroupScales scales;
  std::array<uint8_t, 32> high_bits;
  std::array<uint8_t, 128> nibbles;

  float value(int i) const {
    const int low = field(nibbles[i / 64 * 32 + i % 32], i / 32 % 2, 4);
    return scales.apply(i / 32, low + 16 * field(high_bits[i % 32], i / 32, 1));
  }
};

struct BlockQ6K {
  static constexpr int kValues = 256;
  std::array<uint8_t, 128> nibbles;
  std::array<uint8_t, 64> high_bits;
  std::array<int8_t, 16> scales;
  uint16_t scale_unit;

  float value(int i) const {
    const int low = field(nibbles[i / 128 * 64 + i % 64], i / 64 % 2, 4);
    const int high = field(high_bits[i / 128 * 32 + i % 32], i / 32 % 4, 2);
    return f16_to_float(scale_unit) * scales[i / 16] * (low + 16 * high - 32);
  }
};

template <class Block>
void decode_blocks(const std::byte* bytes, std::span<float> out) {
  for (size_t first = 0; first < out.size(); first += Block::kValues, bytes += sizeof(Block)) {
    Block block;
    std::memcpy(&block, bytes, sizeof block);
    for (int i = 0; i < Block::kValues; ++i) out[first + i] = block.value(i);
  }
}

struct Format {
  WeightType type;
  BlockLayout layout;
  void (*decode)(const std::byte*, std::span<float>);
};

template <class Block>
constexpr Format describe(WeightType type, std::string_view name) {
  return {type, {name, Block::kValues, sizeof(Block)}, decode_blocks<Block>};
}

constexpr std::array kFormats = {
    describe<BlockF32>(WeightType::kF32, "F32"),    describe<BlockF16>(WeightType::kF16, "F16"),
    describe<BlockBF16>(WeightType::kBF16, "BF16"), describe<BlockQ50>(WeightType::kQ5_0, "Q5_0"),
    describe<BlockQ80>(WeightType::kQ8_0, "Q8_0"),  describe<BlockQ4K>(WeightType::kQ4_K, "Q4_K"),
    describe<BlockQ5K>(WeightType::kQ5_K, "Q5_K"),  describe<BlockQ6K>(WeightType::kQ6_K, "Q6_K"),
};

constexpr auto kTypes = [] {
  std::array<WeightType, kFormats.size()> types{};
  std::ranges::transform(kFormats, types.begin(), &Format::type);
  return types;
}();
static_assert(std::ranges::is_sorted(kTypes) && kTypes.back() == WeightType(kTypes.size() - 1),
              "kFormats is indexed by WeightType");

const Format& format_of(WeightType type) {
  return kFormats[static_cast<size_t>(type)];
}

}  // namespace

std::span<const WeightType> all_weight_types() {
  return kTypes;
}

const BlockLayout& block_layout(WeightType type) {
  return format_of(type).layout;
}

std::optional<WeightType> find_weight_type(std::string_view name) {
  for (const Format& format : kFormats) {
    if (format.layout.name == name) return format.type;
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
  format_of(type).decode(blocks, out);
}

}  // namespace tacit
