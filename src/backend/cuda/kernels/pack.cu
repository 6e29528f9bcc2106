// Writes the tiles that forms.cuh and low_bit_forms.cuh describe. A warp packs one tile.

#include "backend/cuda/kernels/low_bit_forms.cuh"

namespace tacit::cuda {
namespace {

constexpr int kWarps = 4;

struct Packing {
  const std::byte* stored;
  Weights to;
  int64_t tiles;  // in all the matrices
};

// A lane's view of the stored weights of its tile. What lies outside the matrix reads as zeros.
class Source {
 public:
  __device__ Source(const Weights& to, const std::byte* matrix, int strip, int tile)
      : to_(to),
        matrix_(matrix),
        row_(strip * kStripRows + quad_index()),
        column_(tile * tile_shape(to.form).columns() + place_in_quad() * kRunValues) {}

  // read(block, index in the block) for value `i` of a run.
  template <class Block, class Result = uint32_t, class Read>
  __device__ Result at(int run, int i, const Read& read) const {
    const int row = row_ + run % 2 * 8;
    const int column = column_ + run / 2 * kChunkColumns + i;
    if (row >= to_.outputs || column >= to_.inputs) return {};
    const auto* stored = reinterpret_cast<const Block*>(matrix_ + int64_t{row} * to_.row_bytes);
    return read(stored[column / Block::kValues], column % Block::kValues);
  }

 private:
  const Weights& to_;
  const std::byte* matrix_;
  int row_;
  int column_;
};

// Fills this lane's words of `planes` planes, and returns where the scales go.
template <class WordAt>
__device__ uint32_t* write_planes(std::byte* tile, int planes, const WordAt& word_at) {
  for (int plane = 0; plane < planes; ++plane) {
    reinterpret_cast<uint4*>(tile)[plane * kLanes + lane_index()] =
        four_pairs([&](int word) { return word_at(4 * plane + word); });
  }
  return reinterpret_cast<uint32_t*>(tile + int64_t{planes} * kPlaneBytes);
}

template <class Block, int kHighBits, class Low, class High>
__device__ uint32_t* write_small_codes(std::byte* tile, const Source& source, const Low& low,
                                       const High& high) {
  return write_planes(tile, 4 + kHighBits, [&](int index) {
    uint32_t word = 0;
    if (index < 16) {
      for (int i = 0; i < kRunValues; ++i) {
        word |= source.at<Block>(index, i, low) << (i % 2 * 16 + i / 2 * 4);
      }
    } else if constexpr (kHighBits > 0) {
      constexpr int kValues = 32 / kHighBits;
      for (int i = 0; i < kValues; ++i) {
        const int value = (index - 16) * kValues + i;
        word |= source.at<Block>(value / kRunValues, value % kRunValues, high)
                << (i % 2 * 16 + i / 2 * kHighBits);
      }
    }
    return word;
  });
}

template <class Block, int kHighBits>
__device__ void pack_offset_tile(std::byte* tile, const Source& source) {
  uint32_t* scales = write_small_codes<Block, kHighBits>(
      tile, source,
      [](const Block& block, int i) {
        return bit_field(block.nibbles[i / 64 * 32 + i % 32], i / 32 % 2, 4);
      },
      [](const auto& block, int i) { return bit_field(block.high_bits[i % 32], i / 32, 1); });
  for (int half = 0; half < 2; ++half) {
    scales[8 * quad_index() + 4 * half + place_in_quad()] =
        source.at<Block>(half, 0, [](const Block& block, int /*i*/) {
          return reinterpret_cast<const uint32_t*>(&block.scales)[place_in_quad()];
        });
  }
}

// Each of the two lanes that share the scales writes half of them.
template <class Block, class ScaleOf>
__device__ void write_run_scales(uint32_t* scales, const Source& source, const ScaleOf& scale_of) {
  for (int word = 0; word < 2; ++word) {
    uint32_t bytes = 0;
    for (int i = 0; i < 4; ++i) {
      bytes |= source.at<Block>(lane_index() % 2 * 8 + 4 * word + i, 0, scale_of) << (8 * i);
    }
    scales[2 * lane_index() + word] = bytes;
  }
}

__device__ void pack_q6k_tile(std::byte* tile, const Source& source) {
  uint32_t* scales = write_small_codes<BlockQ6K, 2>(
      tile, source,
      [](const BlockQ6K& block, int i) {
        return bit_field(block.nibbles[i / 128 * 64 + i % 64], i / 64 % 2, 4);
      },
      [](const BlockQ6K& block, int i) { return two_bits_at(block.high_bits, i); });
  write_run_scales<BlockQ6K>(scales, source, [](const BlockQ6K& block, int i) {
    return static_cast<uint8_t>(block.scales[i / 16]);
  });
  const auto unit = [](const BlockQ6K& block, int /*i*/) { return block.scale_unit; };
  if (place_in_quad() == 0) {
    scales[2 * kLanes + quad_index()] =
        source.at<BlockQ6K>(0, 0, unit) | source.at<BlockQ6K>(1, 0, unit) << 16;
  }
}

__device__ void pack_nvfp4_tile(std::byte* tile, const Source& source) {
  uint32_t* scales = write_planes(tile, 4, [&](int run) {
    uint32_t word = 0;
    for (int i = 0; i < kRunValues; ++i) {
      const uint32_t code = source.at<BlockNVFP4>(run, i, [](const BlockNVFP4& block, int at) {
        return bit_field(block.nibbles[at / 16 * 8 + at % 8], at / 8 % 2, 4);
      });
      const uint32_t bits = i < 6 ? ((code & 8) << 12 | (code & 7) << 6) >> (i / 2 * 3)
                                  : (code & 12) << 11 | (code & 3) << 10;
      word |= bits << (i % 2 * 16);
    }
    return word;
  });
  // A scale has no sign, and its NaN reads as zero.
  write_run_scales<BlockNVFP4>(scales, source, [](const BlockNVFP4& block, int i) {
    return (block.scales[i / 16] & 127) % 127;
  });
}

template <class Block>
__device__ uint32_t* write_byte_codes(std::byte* tile, const Source& source) {
  return write_planes(tile, 4, [&](int index) {
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i) {
      word |= source.at<Block>(index / 2, index % 2 * 4 + i, [](const Block& block, int at) {
        return static_cast<uint8_t>(block.codes[at]);
      }) << (i % 2 * 16 + i / 2 * 8);
    }
    return word;
  });
}

__device__ void pack_q8_tile(std::byte* tile, const Source& source) {
  const auto scale = [](const BlockQ80& block, int /*i*/) { return block.scale; };
  const int run = 2 * place_in_quad();
  write_byte_codes<BlockQ80>(tile, source)[lane_index()] =
      source.at<BlockQ80>(run, 0, scale) | source.at<BlockQ80>(run + 1, 0, scale) << 16;
}

__device__ void pack_fp8_tile(std::byte* tile, const Source& source) {
  uint32_t* scales = write_byte_codes<BlockFP8>(tile, source);
  if (place_in_quad() >= 2) return;
  scales[2 * quad_index() + place_in_quad()] = source.at<BlockFP8>(
      place_in_quad(), 0,
      [](const BlockFP8& block, int /*i*/) { return std::bit_cast<uint32_t>(block.scale); });
}

template <class Block>
__device__ void pack_bf16_tile(std::byte* tile, const Source& source, const Codebooks& books) {
  const auto bits = [&](const Block& block, int i) { return float_to_bf16(block.value(i, books)); };
  write_planes(tile, 4, [&](int index) {
    return source.at<Block>(index / 4, index % 4 * 2, bits) |
           source.at<Block>(index / 4, index % 4 * 2 + 1, bits) << 16;
  });
}

template <class Code>
__device__ void pack_low_bit_tile(std::byte* tile, const Source& source) {
  Code::Fields::store(tile, [&](int run) {
    using Block = typename Code::Block;
    return source.at<Block, typename Code::List>(
        run, 0, [](const Block& block, int i) { return Code::split(block, i); });
  });
}

__global__ void __launch_bounds__(kWarps* kLanes) pack(const __grid_constant__ Packing packing) {
  begin_kernel();
  const Weights& to = packing.to;
  const int64_t index = int64_t{blockIdx.x} * kWarps + warp_index();
  if (index >= packing.tiles) return;
  const int64_t strip = index / to.tiles;
  const Source source(to, packing.stored + strip / to.strips() * to.outputs * to.row_bytes,
                      static_cast<int>(strip % to.strips()), static_cast<int>(index % to.tiles));
  std::byte* tile = to.data + index * (to.strip_bytes / to.tiles);
  switch (to.type) {
    case WeightType::kQ4_K:
      return pack_offset_tile<BlockQ4K, 0>(tile, source);
    case WeightType::kQ5_K:
      return pack_offset_tile<BlockQ5K, 1>(tile, source);
    case WeightType::kQ6_K:
      return pack_q6k_tile(tile, source);
    case WeightType::kNVFP4:
      return pack_nvfp4_tile(tile, source);
    case WeightType::kQ8_0:
      return pack_q8_tile(tile, source);
    case WeightType::kFP8:
      return pack_fp8_tile(tile, source);
    case WeightType::kBF16:
      return pack_bf16_tile<BlockBF16>(tile, source, *to.books);
    case WeightType::kF16:
      return pack_bf16_tile<BlockF16>(tile, source, *to.books);
    case WeightType::kF32:
      return pack_bf16_tile<BlockF32>(tile, source, *to.books);
    default:
      return visit_low_bit_tile(to.type, [&]<class Tile>(std::type_identity<Tile>) {
        pack_low_bit_tile<typename Tile::Code>(tile, source);
      });
  }
}

// 0 for a type that has no such tile.
int low_bit_tile_bytes(WeightType type) {
  int bytes = 0;
  visit_low_bit_tile(type, [&]<class Tile>(std::type_identity<Tile>) { bytes = Tile::kBytes; });
  return bytes;
}

}  // namespace

Form packed_form(WeightType type) {
  switch (type) {
    case WeightType::kQ4_K:
      return Form::kQ4K;
    case WeightType::kQ5_K:
      return Form::kQ5K;
    case WeightType::kQ6_K:
      return Form::kQ6K;
    case WeightType::kNVFP4:
      return Form::kNvfp4;
    case WeightType::kQ8_0:
      return Form::kQ8;
    case WeightType::kFP8:
      return Form::kFp8;
    case WeightType::kBF16:
    case WeightType::kF16:
    case WeightType::kF32:
      return Form::kBf16;
    default:
      return low_bit_tile_bytes(type) > 0 ? Form::kLowBit : Form::kStored;
  }
}

int tile_bytes(WeightType type) {
  const Form form = packed_form(type);
  return form == Form::kLowBit ? low_bit_tile_bytes(type) : tile_shape(form).bytes;
}

void pack_weights(Stream& stream, const std::byte* stored, int64_t matrices, const Weights& to) {
  const Packing packing{stored, to, matrices * to.strips() * to.tiles};
  stream.launch(pack, {blocks((packing.tiles + kWarps - 1) / kWarps), kWarps * kLanes}, packing);
  stream.fence();  // products read their weights before they wait
}

}  // namespace tacit::cuda
