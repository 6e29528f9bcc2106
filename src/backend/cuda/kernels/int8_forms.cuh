#pragma once

#include "backend/cuda/kernels/low_bit_forms.cuh"

// How tiles turn into signed bytes, for the 8-bit tensor cores. Int8Reader<Tile> is made from a
// tile that has been loaded, and its run() takes the place of the tile's decode().
namespace tacit::cuda {

// A run's weights are its codes times the step. The codes are those of values 0, 4, 1 and 5, and
// then of 2, 6, 3 and 7, as two masks leave a word of nibbles. A step has at most 22 significant
// bits.
struct Int8Run {
  uint2 codes;
  float step;
};

__device__ __forceinline__ uint2 nibble_codes(uint32_t nibbles) {
  return {nibbles & 0x0f0f0f0f, nibbles >> 4 & 0x0f0f0f0f};
}

__device__ __forceinline__ uint2 level_codes(RunLevels levels) {
  return {__byte_perm(levels.x, levels.y, 0x6240), __byte_perm(levels.x, levels.y, 0x7351)};
}

template <class Tile>
struct Int8Reader;

template <>
struct Int8Reader<Q8Tile> {
  __device__ __forceinline__ Int8Run run(int chunk, int half) const {
    const int first = 4 * chunk + 2 * half;
    return {level_codes({tile.codes[first], tile.codes[first + 1]}),
            low_f16(word_of(tile.scales, chunk) >> (16 * half))};
  }

  const Q8Tile& tile;
};

// What is to be taken off the weights of a tile's eight chunks.
struct TileMinimums {
  uint4 counts;  // an operand of multiply_tiles(), with a chunk's count in both halves of a pair
  float2 units;  // of a lane's two rows
};

template <Form kForm, int kHighBits>
struct Int8Reader<OffsetTile<kForm, kHighBits>> {
  using Tile = OffsetTile<kForm, kHighBits>;

  __device__ __forceinline__ Int8Run run(int chunk, int half) const {
    const int index = 2 * chunk + half;
    uint2 codes = nibble_codes(tile.codes.planes[index]);
    if constexpr (kHighBits > 0) {
      // The product moves the bits of two pairs from 0 and 2 to 4 and 12.
      const uint32_t high = tile.codes.planes[16 + index / 4] >> (index % 4 * 4);
      codes = {mask_and_set((high & 0x00050005) * 0x410, 0x10101010, codes.x),
               mask_and_set((high & 0x000a000a) * 0x208, 0x10101010, codes.y)};
    }
    return {codes, Tile::from_owner(own.step(chunk % 4), chunk, half)};
  }

  // Lane t of a quad has those of chunks 2t and 2t + 1.
  __device__ __forceinline__ TileMinimums minimums() const {
    const int chunk = 2 * place_in_quad();
    const uint32_t upper = Tile::from_owner(own.minimums, chunk, 0) >> (chunk % 4 * 8);
    const uint32_t lower = Tile::from_owner(own.minimums, chunk, 1) >> (chunk % 4 * 8);
    const auto twice = [](uint32_t bytes) { return int8_pair(__byte_perm(bytes, 0, 0)); };
    return {{twice(upper), twice(lower), twice(upper >> 8), twice(lower >> 8)},
            {Tile::from_owner(own.minimum_unit, 0, 0), Tile::from_owner(own.minimum_unit, 0, 1)}};
  }

  const Tile& tile;
  typename Tile::Groups own = tile.own_groups();
};

using LevelTable = std::array<uint32_t, 4>;  // a signed byte for each nibble

// In the top of a byte, a nibble with its highest bit flipped is 16 times itself less 8.
__device__ __forceinline__ Int8Run int8_run(CentredNibbleCode<BlockINT4> /*code*/,
                                            std::array<uint32_t, 2> fields,
                                            const LevelTable& /*iq4*/) {
  const uint32_t flipped = fields[0] ^ 0x88888888;
  return {{flipped << 4 & 0xf0f0f0f0, flipped & 0xf0f0f0f0}, first_of_pair(fields[1]) / 16};
}

// The levels are twice the E2M1 values. They come out as the even values and then the odd ones.
__device__ __forceinline__ Int8Run int8_run(Mxfp4Code /*code*/, Mxfp4Code::List fields,
                                            const LevelTable& /*iq4*/) {
  constexpr LevelTable kLevels{0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc};
  const auto [even, odd] = four_bit_levels(fields[0], kLevels);
  return {{__byte_perm(even, odd, 0x6420), __byte_perm(even, odd, 0x7531)},
          BlockMXFP4{.exponent = static_cast<uint8_t>(fields[1])}.half_scale()};
}

__device__ __forceinline__ Int8Run int8_run(Iq4NlCode /*code*/, Iq4NlCode::List fields,
                                            const LevelTable& iq4) {
  const auto [nibbles, scale] = fields;
  return {level_codes(four_bit_levels(nibbles, iq4)), low_f16(scale)};
}

__device__ __forceinline__ Int8Run int8_run(Iq4XsCode /*code*/, Iq4XsCode::List fields,
                                            const LevelTable& iq4) {
  const auto [nibbles, low_scale, high_scale, unit] = fields;
  return {level_codes(four_bit_levels(nibbles, iq4)), centred_step(unit, low_scale, high_scale)};
}

template <class Code>
struct Int8Reader<LowBitTile<Code>> {
  __device__ __forceinline__ Int8Run run(int chunk, int half) const {
    typename Code::List list;
    tile.fields.read(2 * chunk + half, list);
    return int8_run(Code{}, list, iq4);
  }

  const LowBitTile<Code>& tile;
  LevelTable iq4 = *reinterpret_cast<const LevelTable*>(tile.books->iq4_values.data());
};

// Calls visit(std::type_identity<Tile>{}) for one of kInt8WeightTypes. Q4_0 is packed as INT4 is.
template <class Visit>
void visit_int8_tile(WeightType type, const Visit& visit) {
  switch (type) {
    case WeightType::kQ8_0:
      return visit(std::type_identity<Q8Tile>{});
    case WeightType::kQ4_K:
      return visit(std::type_identity<Q4KTile>{});
    case WeightType::kQ5_K:
      return visit(std::type_identity<Q5KTile>{});
    case WeightType::kQ4_0:
    case WeightType::kINT4:
      return visit(std::type_identity<LowBitTile<CentredNibbleCode<BlockINT4>>>{});
    case WeightType::kMXFP4:
      return visit(std::type_identity<LowBitTile<Mxfp4Code>>{});
    case WeightType::kIQ4_NL:
      return visit(std::type_identity<LowBitTile<Iq4NlCode>>{});
    case WeightType::kIQ4_XS:
      return visit(std::type_identity<LowBitTile<Iq4XsCode>>{});
    default:
      return;
  }
}

}  // namespace tacit::cuda
