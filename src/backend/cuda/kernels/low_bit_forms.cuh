#pragma once

#include "backend/cuda/kernels/run_fields.cuh"
#include "checkpoint/blocks.h"

// The tiles of the IQ types, Q2_K, Q3_K, Q4_0, the INT4 types and MXFP4. Each type is a Code, whose
// split() takes the fields of the run at value i out of a stored block, and whose join() turns them
// into pairs. Most runs' values are small whole numbers, which byte permutations look up, times a
// step, with a sign and an offset.
namespace tacit::cuda {

// A run's whole numbers as signed bytes: those of pairs 0 and 1 interleaved, and those of 2 and 3.
using RunLevels = uint2;

template <class Table>
__device__ __forceinline__ uint32_t word_in(const Table& table, int index) {
  return reinterpret_cast<const uint32_t*>(table.data())[index];
}

// `indices` are laid out as an entry of a Grid with 2 bits, and `levels` has a byte for each.
__device__ __forceinline__ RunLevels two_bit_levels(uint32_t indices, uint32_t levels) {
  const uint32_t even = __byte_perm(levels, 0, indices & 0x3333);
  const uint32_t odd = __byte_perm(levels, 0, indices >> 2 & 0x3333);
  return {__byte_perm(even, odd, 0x6240), __byte_perm(even, odd, 0x7351)};
}

template <int kEntries>
__device__ __forceinline__ RunLevels grid_levels(const tacit::Grid<kEntries, 2>& grid,
                                                 uint32_t entry) {
  return two_bit_levels(grid.entries[entry], word_in(grid.levels, 0));
}

template <int kEntries>
__device__ __forceinline__ RunLevels grid_levels(const tacit::Grid<kEntries, 4>& grid,
                                                 uint32_t first, uint32_t second) {
  const uint32_t low = word_in(grid.levels, 0);
  const uint32_t high = word_in(grid.levels, 1);
  return {__byte_perm(low, high, grid.entries[first]),
          __byte_perm(low, high, grid.entries[second])};
}

// `nibbles` are in the order of the bytes, and `table` has 16 levels.
template <class Table>
__device__ __forceinline__ RunLevels four_bit_levels(uint32_t nibbles, const Table& table) {
  const auto four = [&](uint32_t indices) {
    const auto among = [&](int half) {
      return __byte_perm(word_in(table, 2 * half), word_in(table, 2 * half + 1), indices);
    };
    return __byte_perm(among(0), among(1), mask_and_set(indices >> 1, 0x4444, 0x3210));
  };
  return {four(nibbles), four(nibbles >> 16)};
}

// Bit j of `signs` negates the step of value j.
__device__ __forceinline__ uint4 scale_levels(RunLevels levels, float step, uint32_t signs = 0,
                                              float offset = 0) {
  const uint32_t steps = make_pair(step, step);
  const uint32_t offsets = make_pair(offset, offset);
  return four_pairs([&](int pair) {
    const uint32_t flips = signs * (0x8001U << (15 - 2 * pair)) & 0x80008000;
    return fma_pairs(int8_pair((pair < 2 ? levels.x : levels.y) >> (pair % 2 * 8)), steps ^ flips,
                     offsets);
  });
}

__device__ __forceinline__ float odd_step(uint32_t unit, uint32_t field) {
  return low_f16(unit) * static_cast<float>(2 * field + 1);
}

// The eighth sign makes the number of negative ones even.
__device__ __forceinline__ uint32_t eight_signs(uint32_t seven) {
  return seven | (__popc(seven) & 1) << 7;
}

// A SignsAndScale as a byte for each run: its signs, and above them one bit of the scale.
__device__ __forceinline__ uint32_t signs_and_scale_bit(const SignsAndScale& group, int i) {
  const uint32_t word = group.halves[0] | uint32_t{group.halves[1]} << 16;
  return bit_field(word, i / 8 % 4, 7) | bit_field(group.scale(), i / 8 % 4, 1) << 7;
}

__device__ __forceinline__ uint32_t scale_from_quad(uint32_t signs_and_bit) {
  return __ballot_sync(kWholeWarp, static_cast<int>(signs_and_bit & 0x80)) >> (4 * quad_index()) &
         15;
}

// The run's codes of kBits bits, from code_at(j), in the order that the lookups above want.
template <int kBits, class CodeAt>
__device__ uint32_t gather_codes(const CodeAt& code_at) {
  uint32_t codes = 0;
  for (int j = 0; j < kRunValues; ++j) {
    const int bit =
        kBits == 1 ? j : j % 2 * 8 + (kBits == 2 ? j / 2 * 2 : j / 4 * 16 + j / 2 % 2 * 4);
    codes |= static_cast<uint32_t>(code_at(j)) << bit;
  }
  return codes;
}

template <class Stored, class... Kinds>
struct CodeOf {
  using Block = Stored;
  using Fields = RunFields<Kinds...>;
  using List = typename Fields::List;

  template <class... Values>
  static __device__ List list(Values... values) {
    return {static_cast<uint32_t>(values)...};
  }
};

struct Iq1SCode
    : CodeOf<BlockIQ1S, RunField<8>, RunField<2>, RunField<1>, RunField<4, 4>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    const int high = bit_field(block.groups[i / 32], i / 8 % 4, 3);
    return list(block.entries[i / 8], high & 3, high >> 2, block.groups[i / 32] >> 12,
                block.scale_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [low, middle, high, group, unit] = fields;
    const float step = odd_step(unit, group & 7);
    return scale_levels(grid_levels(books.iq1, low | middle << 8 | high << 10), step, 0,
                        step * (group >= 8 ? -0.125F : 0.125F));
  }
};

struct Iq1MCode
    : CodeOf<BlockIQ1M, RunField<8>, RunField<4>, RunField<2, 2>, RunField<1, 2>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    const int scale = bit_field(block.scales[i / 64], i / 16 % 4, 3);
    return list(block.entries[i / 8], bit_field(block.high_bits[i / 16], i / 8 % 2, 4), scale & 3,
                scale >> 2, block.scale_unit());
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [low, high, low_scale, high_scale, unit] = fields;
    const float step = odd_step(unit, low_scale | high_scale << 2);
    return scale_levels(grid_levels(books.iq1, low | (high & 7) << 8), step, 0,
                        step * (high >= 8 ? -0.125F : 0.125F));
  }
};

struct Iq2XxsCode : CodeOf<BlockIQ2XXS, RunField<8>, RunField<8>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    const Block::Group& group = block.groups[i / 32];
    return list(group.entries[i / 8 % 4], signs_and_scale_bit(group.fields, i), block.scale_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [entry, signs, unit] = fields;
    return scale_levels(grid_levels(books.iq2_xxs, entry),
                        odd_step(unit, scale_from_quad(signs)) / 8, eight_signs(signs & 127));
  }
};

struct Iq2XsCode : CodeOf<BlockIQ2XS, RunField<16>, RunField<4, 2>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    return list(block.entries[i / 8], bit_field(block.scales[i / 32], i / 16 % 2, 4),
                block.scale_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [entry, scale, unit] = fields;
    return scale_levels(grid_levels(books.iq2_xs, entry & 511), odd_step(unit, scale) / 8,
                        eight_signs(entry >> 9));
  }
};

struct Iq2SCode
    : CodeOf<BlockIQ2S, RunField<8>, RunField<2>, RunField<8>, RunField<4, 2>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    return list(block.entries[i / 8], bit_field(block.high_bits[i / 32], i / 8 % 4, 2),
                block.signs[i / 8], bit_field(block.scales[i / 32], i / 16 % 2, 4),
                block.scale_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [low, high, signs, scale, unit] = fields;
    return scale_levels(grid_levels(books.iq2_s, low | high << 8), odd_step(unit, scale) / 8,
                        signs);
  }
};

struct Iq3XxsCode : CodeOf<BlockIQ3XXS, RunField<8>, RunField<8>, RunField<8>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    return list(block.entries[i / 4], block.entries[i / 4 + 1],
                signs_and_scale_bit(block.groups[i / 32], i), block.scale_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [first, second, signs, unit] = fields;
    return scale_levels(grid_levels(books.iq3_xxs, first, second),
                        odd_step(unit, scale_from_quad(signs)) / 4, eight_signs(signs & 127));
  }
};

struct Iq3SCode
    : CodeOf<BlockIQ3S, RunField<16>, RunField<2>, RunField<8>, RunField<4, 4>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    return list(block.entries[i / 4] | block.entries[i / 4 + 1] << 8,
                bit_field(block.high_bits[i / 32], i / 8 % 4, 2), block.signs[i / 8],
                bit_field(block.scales[i / 64], i / 32 % 2, 4), block.scale_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [low, high, signs, scale, unit] = fields;
    return scale_levels(
        grid_levels(books.iq3_s, (low & 255) | (high & 1) << 8, low >> 8 | (high & 2) << 7),
        odd_step(unit, scale), signs);
  }
};

struct Iq4NlCode : CodeOf<BlockIQ4NL, RunField<32>, RunField<16, 4>> {
  static __device__ List split(const Block& block, int i) {
    return list(gather_codes<4>([&](int j) { return nibble_at(block.nibbles, i + j); }),
                block.scale);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [nibbles, scale] = fields;
    return scale_levels(four_bit_levels(nibbles, books.iq4_values), low_f16(scale));
  }
};

// The nibbles of a run, with those of pair p at bits 4p and 16 + 4p.
__device__ inline uint32_t gather_nibble_pairs(const std::array<uint8_t, 16>& nibbles, int i) {
  uint32_t codes = 0;
  for (int j = 0; j < kRunValues; ++j) {
    codes |= static_cast<uint32_t>(nibble_at(nibbles, i + j)) << (j % 2 * 16 + j / 2 * 4);
  }
  return codes;
}

// Those nibbles less `zero`, times a BF16.
__device__ __forceinline__ uint4 scale_nibble_pairs(uint32_t nibbles, uint32_t zero,
                                                    uint32_t step) {
  const uint32_t minus_raised_zeros = (kPairOf128 | 0x80008000) + zero * 0x00010001;
  const uint32_t steps = __byte_perm(step, 0, 0x1010);
  return four_pairs([&](int pair) {
    const uint32_t raised = mask_and_set(nibbles >> (4 * pair), 0x000f000f, kPairOf128);
    return multiply_pairs(add_pairs(raised, minus_raised_zeros), steps);
  });
}

// Q4_0 and INT4, which differ in their scale's type alone.
template <class Stored>
struct CentredNibbleCode : CodeOf<Stored, RunField<32>, RunField<16, 4>> {
  using List = std::array<uint32_t, 2>;

  static __device__ List split(const Stored& block, int i) {
    const bool is_f16 = std::is_same_v<Stored, BlockQ40>;
    return {gather_nibble_pairs(block.nibbles, i),
            is_f16 ? float_to_bf16(f16_to_float(block.scale)) : block.scale};
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& /*books*/) {
    return scale_nibble_pairs(fields[0], 8, fields[1]);
  }
};

template <int kGroup, int kGroupRuns = kTileRuns * kChunkColumns / kGroup>
struct Uint4Code : CodeOf<BlockUINT4<kGroup>, RunField<32>, RunField<8, 4, kGroupRuns>,
                          RunField<16, 4, kGroupRuns>> {
  using List = std::array<uint32_t, 3>;

  static __device__ List split(const BlockUINT4<kGroup>& block, int i) {
    return {gather_nibble_pairs(block.runs[i / 32], i % 32), static_cast<uint32_t>(block.zero()),
            float_to_bf16(block.step())};
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& /*books*/) {
    return scale_nibble_pairs(fields[0], fields[1], fields[2]);
  }
};

// As in Nvfp4Tile, a code moved into place is BF16 for a value 2^126 times too small.
struct Mxfp4Code : CodeOf<BlockMXFP4, RunField<32>, RunField<8, 4>> {
  static __device__ List split(const Block& block, int i) {
    return list(gather_nibble_pairs(block.nibbles, i), block.exponent);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& /*books*/) {
    constexpr uint32_t kPairOf2To127 = 0x7f007f00;
    const float half_scale = BlockMXFP4{.exponent = static_cast<uint8_t>(fields[1])}.half_scale();
    const uint32_t steps = __byte_perm(std::bit_cast<uint32_t>(half_scale), 0, 0x3232);
    return four_pairs([&](int pair) {
      const uint32_t codes = fields[0] >> (4 * pair);
      const uint32_t tiny = mask_and_set(codes << 12, 0x80008000, codes << 6 & 0x01c001c0);
      return multiply_pairs(multiply_pairs(tiny, kPairOf2To127), steps);
    });
  }
};

// For a scale of 6 bits, which is stored with 32 added.
__device__ __forceinline__ float centred_step(uint32_t unit, uint32_t low, uint32_t high) {
  return low_f16(unit) * static_cast<float>(static_cast<int>(low | high << 4) - 32);
}

struct Iq4XsCode : CodeOf<BlockIQ4XS, RunField<32>, RunField<4, 4>, RunField<2, 4>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    return list(gather_codes<4>([&](int j) { return nibble_at(block.nibbles, i + j); }),
                bit_field(block.low_scales[i / 64], i / 32 % 2, 4),
                bit_field(block.high_scales, i / 32, 2), block.scale_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& books) {
    const auto [nibbles, low_scale, high_scale, unit] = fields;
    return scale_levels(four_bit_levels(nibbles, books.iq4_values),
                        centred_step(unit, low_scale, high_scale));
  }
};

// A run has only four different values, so those are worked out in float32 and looked up.
struct Q2KCode : CodeOf<BlockQ2K, RunField<16>, RunField<8, 2>, RowUnit, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    return list(gather_codes<2>([&](int j) { return two_bits_at(block.codes, i + j); }),
                block.scales[i / 16], block.scale_unit, block.minimum_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& /*books*/) {
    const auto [codes, scales, unit, minimum_unit] = fields;
    const float step = low_f16(unit) * static_cast<float>(scales & 15);
    const float least = -low_f16(minimum_unit) * static_cast<float>(scales >> 4);
    const uint32_t low = make_pair(least, step + least);
    const uint32_t high = make_pair(fmaf(2, step, least), fmaf(3, step, least));
    return four_pairs([&, indices = codes](int pair) {
      return __byte_perm(low, high, (indices >> (2 * pair) & 0x0303) * 0x22 + 0x1010);
    });
  }
};

// A value from -4 to 3 is 1, 3, 5 or 7 half steps with a sign, less one half step.
struct Q3KCode
    : CodeOf<BlockQ3K, RunField<16>, RunField<8>, RunField<4, 2>, RunField<2, 2>, RowUnit> {
  static __device__ List split(const Block& block, int i) {
    const auto negative = [&](int j) {
      return 1 - bit_field(block.high_bits[(i + j) % 32], i / 32, 1);
    };
    const int group = i / 16;
    return list(gather_codes<2>(
                    [&](int j) { return two_bits_at(block.low_bits, i + j) ^ 3 * negative(j); }),
                gather_codes<1>(negative), bit_field(block.scales[group % 8], group / 8, 4),
                bit_field(block.scales[8 + group % 4], group / 4, 2), block.scale_unit);
  }
  static __device__ __forceinline__ uint4 join(List fields, const Codebooks& /*books*/) {
    const auto [magnitudes, signs, low_scale, high_scale, unit] = fields;
    const float half_step = centred_step(unit, low_scale, high_scale) / 2;
    return scale_levels(two_bit_levels(magnitudes, 0x07050301), half_step, signs, -half_step);
  }
};

template <class OwnCode>
struct LowBitTile {
  using Code = OwnCode;
  static constexpr Form kForm = Form::kLowBit;
  static constexpr int kBytes = Code::Fields::kBytes;
  static_assert(kBytes * Code::Block::kValues <=
                kStripRows * tile_shape(kForm).columns() * sizeof(typename Code::Block));

  __device__ __forceinline__ void load(const TilesFrom<LowBitTile>& tiles, int index) {
    books = tiles.books;
    fields.load(tiles[index]);
  }

  __device__ __forceinline__ void prepare() {}

  __device__ __forceinline__ uint4 decode(int chunk, int half) const {
    typename Code::List list;
    fields.read(2 * chunk + half, list);
    return Code::join(list, *books);
  }

  typename Code::Fields fields;
  const Codebooks* books;
};

template <class Code>
inline constexpr int kTileBytes<LowBitTile<Code>> = LowBitTile<Code>::kBytes;

// Calls visit(std::type_identity<Tile>{}) if the type has a tile here. As a real call, it would put
// what `visit` captures in local memory.
template <class Visit>
__forceinline__ constexpr void visit_low_bit_tile(WeightType type, const Visit& visit) {
  switch (type) {
    case WeightType::kIQ1_S:
      return visit(std::type_identity<LowBitTile<Iq1SCode>>{});
    case WeightType::kIQ1_M:
      return visit(std::type_identity<LowBitTile<Iq1MCode>>{});
    case WeightType::kIQ2_XXS:
      return visit(std::type_identity<LowBitTile<Iq2XxsCode>>{});
    case WeightType::kIQ2_XS:
      return visit(std::type_identity<LowBitTile<Iq2XsCode>>{});
    case WeightType::kIQ2_S:
      return visit(std::type_identity<LowBitTile<Iq2SCode>>{});
    case WeightType::kIQ3_XXS:
      return visit(std::type_identity<LowBitTile<Iq3XxsCode>>{});
    case WeightType::kIQ3_S:
      return visit(std::type_identity<LowBitTile<Iq3SCode>>{});
    case WeightType::kIQ4_NL:
      return visit(std::type_identity<LowBitTile<Iq4NlCode>>{});
    case WeightType::kIQ4_XS:
      return visit(std::type_identity<LowBitTile<Iq4XsCode>>{});
    case WeightType::kQ2_K:
      return visit(std::type_identity<LowBitTile<Q2KCode>>{});
    case WeightType::kQ3_K:
      return visit(std::type_identity<LowBitTile<Q3KCode>>{});
    case WeightType::kQ4_0:
      return visit(std::type_identity<LowBitTile<CentredNibbleCode<BlockQ40>>>{});
    case WeightType::kINT4:
      return visit(std::type_identity<LowBitTile<CentredNibbleCode<BlockINT4>>>{});
    case WeightType::kUINT4:
      return visit(std::type_identity<LowBitTile<Uint4Code<32>>>{});
    case WeightType::kUINT4_128:
      return visit(std::type_identity<LowBitTile<Uint4Code<128>>>{});
    case WeightType::kMXFP4:
      return visit(std::type_identity<LowBitTile<Mxfp4Code>>{});
    default:
      return;
  }
}

// For a kernel that takes these tiles beside the usual ones.
struct LowBitTiles {
  static constexpr int kInputsAhead = 1;  // in chunks, beside one of them

  template <class Visit>
  static __device__ __forceinline__ void visit(const Weights& weights, const Visit& visit) {
    visit_low_bit_tile(weights.type, visit);
  }
};

}  // namespace tacit::cuda
