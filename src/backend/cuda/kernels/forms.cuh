#pragma once

#include <array>
#include <type_traits>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/weights.h"

// The tiles that tensor-core products read, and how each turns into BF16.
//
// A tile is 16 rows by a few chunks of 32 columns. Of every chunk, lane 4g + t holds two runs:
// columns 8t to 8t + 7 of row g (half 0) and of row g + 8 (half 1). A tile is stored as planes of
// one 16-byte word for each lane, so a warp reads it straight into registers, and then as the
// scales, which lanes share. Run number 2 * chunk + half is a lane's index into its planes.
//
// Each tile type has load(), then prepare() for what the chunks have in common, and decode(), which
// gives a run as four pairs. pack.cu writes these layouts.
namespace tacit::cuda {

inline constexpr int kPlaneBytes = kLanes * 16;

template <int kCount>
struct Planes {
  __device__ __forceinline__ void load(const std::byte* tile) {
#pragma unroll
    for (int plane = 0; plane < kCount; ++plane) {
      words[plane] =
          load_weights(reinterpret_cast<const uint4*>(tile) + plane * kLanes + lane_index());
    }
  }

  __device__ __forceinline__ uint32_t operator[](int index) const {
    return word_of(words[index / 4], index % 4);
  }

  std::array<uint4, kCount> words;
};

template <class Tile>
inline constexpr int kTileBytes = tile_shape(Tile::kForm).bytes;

// The tiles of a strip from one on. They run on into the next strip's, but for kStored form.
template <class Tile>
struct TilesFrom {
  __device__ __forceinline__ TilesFrom(const Weights& weights, int matrix, int strip, int first)
      : data(weights.strip_at(matrix, strip) + first * kTileBytes<Tile>), books(weights.books) {}

  __device__ __forceinline__ const std::byte* operator[](int index) const {
    return data + index * kTileBytes<Tile>;
  }

  const std::byte* data;
  const Codebooks* books;
};

// Element `index` of the array that follows `planes` planes.
template <class Word>
__device__ __forceinline__ Word load_scales(const std::byte* tile, int planes, int index) {
  return load_weights(reinterpret_cast<const Word*>(tile + int64_t{planes} * kPlaneBytes) + index);
}

template <class PairAt>
__device__ __forceinline__ uint4 four_pairs(const PairAt& pair_at) {
  return {pair_at(0), pair_at(1), pair_at(2), pair_at(3)};
}

// A code below 128 in the low bits of this pair reads as 128 + code.
inline constexpr uint32_t kPairOf128 = 0x43004300;

// The signed bytes 0 and 2, exactly. Each is 128 plus its low seven bits, less 128 or 256 as its
// sign says.
__device__ __forceinline__ uint32_t int8_pair(uint32_t bytes) {
  return add_pairs(mask_and_set(bytes, 0x007f007f, kPairOf128),
                   mask_and_set(bytes, 0x00800080, kPairOf128 | 0x80008000));
}

// Codes of 4 + kHighBits bits. Each 16-bit half of a word serves one value of every pair: first the
// nibbles, a word for each run, and then the high bits, in order of run and pair.
template <int kHighBits>
struct SmallCodes {
  static constexpr int kPlanes = 4 + kHighBits;
  static constexpr uint32_t kMiddle = 8 << kHighBits;

  // Each code less kMiddle, exactly.
  __device__ __forceinline__ uint32_t centred_pair(int run, int pair) const {
    uint32_t high = kPairOf128;
    if constexpr (kHighBits > 0) {
      const int bit = (4 * run + pair) * kHighBits;
      const uint32_t word = planes[16 + bit / 16];
      const uint32_t moved = bit % 16 < 4 ? word << (4 - bit % 16) : word >> (bit % 16 - 4);
      high = mask_and_set(moved, ((1 << kHighBits) - 1) * 0x00100010, kPairOf128);
    }
    return add_pairs(mask_and_set(planes[run] >> (4 * pair), 0x000f000f, high),
                     (kPairOf128 + kMiddle * 0x00010001) | 0x80008000);
  }

  Planes<kPlanes> planes;
};

// Q4_K and Q5_K. The scales are each row's stored 16-byte header. Lane t of a quad works out four
// groups of half t % 2, and the quad shares them by shuffles.
template <Form kOwnForm, int kHighBits>
struct OffsetTile {
  static constexpr Form kForm = kOwnForm;
  using Codes = SmallCodes<kHighBits>;

  __device__ __forceinline__ void load(const TilesFrom<OffsetTile>& tiles, int index) {
    const std::byte* tile = tiles[index];
    codes.planes.load(tile);
    scales = load_scales<uint4>(tile, Codes::kPlanes, 2 * quad_index() + place_in_quad() % 2);
  }

  // Of a lane's four groups: a byte for each, and what those count in.
  struct Groups {
    __device__ __forceinline__ float step(int group) const {
      return step_unit * static_cast<float>(steps >> (8 * group) & 255);
    }

    uint32_t steps;
    uint32_t minimums;
    float step_unit;
    float minimum_unit;
  };

  // Only until prepare().
  __device__ __forceinline__ Groups own_groups() const {
    const bool late = place_in_quad() >= 2;
    const auto unpack = [&](uint32_t word, uint32_t nibbles) {
      return late ? (nibbles & 0x0f0f0f0f) | (word >> 2 & 0x30303030) : word & 0x3f3f3f3f;
    };
    return {unpack(scales.y, scales.w), unpack(scales.z, scales.w >> 4), low_f16(scales.x),
            low_f16(scales.x >> 16)};
  }

  // `word` of the lane that has the group of this chunk and half.
  template <class Word>
  static __device__ __forceinline__ Word from_owner(Word word, int chunk, int half) {
    return __shfl_sync(kWholeWarp, word, 4 * quad_index() + chunk / 4 * 2 + half);
  }

  // Centring the codes makes the offset small, so that rounding it costs little.
  __device__ __forceinline__ void prepare() {
    const Groups own = own_groups();
    scales = four_pairs([&](int group) {
      const float step = own.step(group);
      const float minimum =
          own.minimum_unit * static_cast<float>(own.minimums >> (8 * group) & 255);
      return make_pair(step, fmaf(step, Codes::kMiddle, -minimum));
    });
  }

  __device__ __forceinline__ uint4 decode(int chunk, int half) const {
    const uint32_t both = from_owner(word_of(scales, chunk % 4), chunk, half);
    return four_pairs([&](int pair) {
      return scale_and_offset_pair(codes.centred_pair(2 * chunk + half, pair), both);
    });
  }

  Codes codes;
  uint4 scales;
};

using Q4KTile = OffsetTile<Form::kQ4K, 0>;
using Q5KTile = OffsetTile<Form::kQ5K, 1>;

// Where a scale covers 16 columns, two lanes share 16 bytes: a scale for each of their runs.
__device__ __forceinline__ uint4 load_run_scales(const std::byte* tile, int planes) {
  return load_scales<uint4>(tile, planes, lane_index() / 2);
}

// After the runs' scales comes a word for each quad, with the F16 units of its two rows.
struct Q6KTile {
  static constexpr Form kForm = Form::kQ6K;
  using Codes = SmallCodes<2>;

  __device__ __forceinline__ void load(const TilesFrom<Q6KTile>& tiles, int index) {
    const std::byte* tile = tiles[index];
    codes.planes.load(tile);
    scales = load_run_scales(tile, Codes::kPlanes);
    units = load_scales<uint32_t>(tile, Codes::kPlanes, 2 * kLanes + quad_index());
  }

  __device__ __forceinline__ void prepare() {}

  __device__ __forceinline__ uint4 decode(int chunk, int half) const {
    const int run = 2 * chunk + half;
    const auto scale = static_cast<int8_t>(word_of(scales, run / 4) >> (run % 4 * 8));
    const float step = low_f16(units >> (16 * half)) * static_cast<float>(scale);
    const uint32_t steps = make_pair(step, step);
    return four_pairs(
        [&](int pair) { return multiply_pairs(codes.centred_pair(run, pair), steps); });
  }

  Codes codes;
  uint4 scales;
  uint32_t units;
};

// A word for each run. With its sign at bit 15 and its magnitude at bits 8 to 6, an E2M1 code is
// BF16 for a value 2^126 times too small. Pairs 0 to 2 get there by one shift, and pair 3 has the
// bits that they leave: 14, then 13, 11 and 10.
struct Nvfp4Tile {
  static constexpr Form kForm = Form::kNvfp4;

  __device__ __forceinline__ void load(const TilesFrom<Nvfp4Tile>& tiles, int index) {
    const std::byte* tile = tiles[index];
    codes.load(tile);
    scales = load_run_scales(tile, 4);
  }

  __device__ __forceinline__ void prepare() {}

  __device__ __forceinline__ uint4 decode(int chunk, int half) const {
    const int run = 2 * chunk + half;
    const uint32_t scale = __byte_perm(word_of(scales, run / 4), 0, 0x4040 + run % 4 * 0x0101);
    const uint32_t steps = multiply_pairs(scale << 4, 0x7b807b80);
    const uint32_t word = codes[run];
    return four_pairs([&](int pair) {
      const uint32_t tiny =
          pair < 3 ? word << (3 * pair) & 0x81c081c0
                   : (word << 1 & 0x80008000) | (word >> 5 & 0x01000100) | (word >> 4 & 0x00c000c0);
      return multiply_pairs(multiply_pairs(tiny, 0x7e807e80), steps);
    });
  }

  Planes<4> codes;
  uint4 scales;
};

// In the 8-bit forms a run is two words, each with a pair in bytes 0 and 2 and the next in 1 and 3.
// A quad shares the F16 scales of its eight runs.
struct Q8Tile {
  static constexpr Form kForm = Form::kQ8;

  __device__ __forceinline__ void load(const TilesFrom<Q8Tile>& tiles, int index) {
    const std::byte* tile = tiles[index];
    codes.load(tile);
    scales = load_scales<uint4>(tile, 4, quad_index());
  }

  __device__ __forceinline__ void prepare() {}

  __device__ __forceinline__ uint4 decode(int chunk, int half) const {
    const float step = low_f16(word_of(scales, chunk) >> (16 * half));
    const uint32_t steps = make_pair(step, step);
    return four_pairs([&](int pair) {
      const uint32_t bytes = codes[4 * chunk + 2 * half + pair / 2] >> (pair % 2 * 8);
      return multiply_pairs(int8_pair(bytes), steps);
    });
  }

  Planes<4> codes;
  uint4 scales;
};

// A quad shares the float32 scales of its two rows.
struct Fp8Tile {
  static constexpr Form kForm = Form::kFp8;

  __device__ __forceinline__ void load(const TilesFrom<Fp8Tile>& tiles, int index) {
    const std::byte* tile = tiles[index];
    codes.load(tile);
    scales = {load_scales<uint32_t>(tile, 4, 2 * quad_index()),
              load_scales<uint32_t>(tile, 4, 2 * quad_index() + 1)};
  }

  __device__ __forceinline__ void prepare() {
#pragma unroll
    for (uint32_t& scale : scales) {
      scale = make_pair(std::bit_cast<float>(scale), std::bit_cast<float>(scale));
    }
  }

  __device__ __forceinline__ uint4 decode(int chunk, int half) const {
    return four_pairs([&](int pair) {
      const uint32_t bytes = codes[4 * chunk + 2 * half + pair / 2];
      return multiply_pairs(e4m3_pair(pair % 2 == 0 ? bytes << 8 : bytes), scales[half]);
    });
  }

  Planes<4> codes;
  std::array<uint32_t, 2> scales;
};

// A plane for each run.
struct Bf16Tile {
  static constexpr Form kForm = Form::kBf16;

  __device__ __forceinline__ void load(const TilesFrom<Bf16Tile>& tiles, int index) {
    values.load(tiles[index]);
  }

  __device__ __forceinline__ void prepare() {}

  __device__ __forceinline__ uint4 decode(int chunk, int half) const {
    return values.words[2 * chunk + half];
  }

  Planes<4> values;
};

// Calls visit(std::type_identity<Tile>{}), for any form but kLowBit and kStored.
template <class Visit>
constexpr void visit_tile(Form form, const Visit& visit) {
  switch (form) {
    case Form::kQ4K:
      return visit(std::type_identity<Q4KTile>{});
    case Form::kQ5K:
      return visit(std::type_identity<Q5KTile>{});
    case Form::kQ6K:
      return visit(std::type_identity<Q6KTile>{});
    case Form::kQ8:
      return visit(std::type_identity<Q8Tile>{});
    case Form::kFp8:
      return visit(std::type_identity<Fp8Tile>{});
    case Form::kNvfp4:
      return visit(std::type_identity<Nvfp4Tile>{});
    case Form::kBf16:
      return visit(std::type_identity<Bf16Tile>{});
    case Form::kLowBit:
    case Form::kStored:
      return;
  }
}

// sums[16][8] += a chunk of weights, as its two halves, times a chunk of 8 inputs, of which lane
// 4g + t holds run t of input g. Both sides put the columns in the same order, so any order will
// do.
__device__ __forceinline__ void multiply_chunk(float4& sums, uint4 upper, uint4 lower, uint4 in) {
  multiply_tiles(sums, {upper.x, lower.x, upper.y, lower.y}, {in.x, in.y});
  multiply_tiles(sums, {upper.z, lower.z, upper.w, lower.w}, {in.z, in.w});
}

}  // namespace tacit::cuda
