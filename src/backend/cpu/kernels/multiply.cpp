// Chooses how a strip meets its inputs. A few inputs take the weights straight from memory, at
// memory's speed. For more, a chunk is decoded once into the first-level cache and shared.

#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/float_tile.h"
#include "backend/cpu/kernels/int8_tile.h"

namespace tacit::cpu::TACIT_ISA {
namespace {

// The most inputs for which decoding within the tile beats decoding beforehand.
constexpr int kDirectInputs = kInt8TileInputs - 2;

constexpr int64_t kChunkRuns = 16;

template <class Format>
constexpr int64_t kBlockBytes = Format::kBytes * kStripRows;

// Covers a product with tiles, and meanwhile prefetches `bytes` bytes from `ahead`.
template <class Format, int kMostInputs>
void multiply_int8(const Int8Product& product, const std::byte* ahead, int64_t bytes,
                   StripSums* sums) {
  const int64_t tiles = (product.count + kMostInputs - 1) / kMostInputs * kStripVectors / 2;
  Prefetcher prefetcher = Prefetcher::over(ahead, bytes, tiles * product.blocks * Format::kRuns);
  for_each_tile<kMostInputs>(product.count, [&](int64_t first, auto size) {
    for (int64_t vector = 0; vector < kStripVectors; vector += 2) {
      Int8Tile<Format, 2, size>::multiply(product, vector, first, prefetcher, sums);
    }
  });
}

// Calls body(chunk, its bytes) along a strip.
template <class Format, class Body>
TACIT_INLINE void for_each_chunk(const StripProduct& product, int64_t chunk_runs,
                                 const Body& body) {
  const int64_t all_runs = product.width / kRunValues;
  const std::byte* stored = product.strip;
  for (int64_t first = 0; first < all_runs; first += chunk_runs) {
    const int64_t blocks = smaller(chunk_runs, all_runs - first) / Format::kRuns;
    const int64_t bytes = blocks * kBlockBytes<Format>;
    body(Int8Product{stored, blocks, product.inputs, product.count, first}, bytes);
    stored += bytes;
  }
}

template <class Format, int kMostInputs>
void multiply_as_stored(const StripProduct& product, StripSums* sums) {
  const bool one_tile = product.count <= kMostInputs && kStripVectors == 2;
  for_each_chunk<Format>(product, one_tile ? product.width / kRunValues : kChunkRuns,
                         [&](const Int8Product& chunk, int64_t bytes) {
                           const std::byte* ahead =
                               chunk.strip + (one_tile ? kStreamAheadBytes : bytes);
                           multiply_int8<Format, kMostInputs>(chunk, ahead, bytes, sums);
                         });
}

template <class Format, class Target>
void decode_blocks(const std::byte* blocks, int64_t count, std::byte* out) {
  for (int64_t index = 0; index < count; ++index) {
    for (int64_t vector = 0; vector < kStripVectors; ++vector) {
      const Block block = Block::at(blocks + index * kBlockBytes<Format>, vector);
      std::byte* to = out + index * Format::kRuns * kBlockBytes<Target> + vector * kVectorBytes;
      TACIT_UNROLL
      for (int64_t run = 0; run < Format::kRuns; ++run) {
        Target::template write<Format>(block, run, to + run * kBlockBytes<Target>);
      }
    }
  }
}

// For float32 activations: the exact values of decoded runs, as a strip of F32.
template <class Target>
void expand_runs(const std::byte* decoded, int64_t runs, std::byte* out) {
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t vector = 0; vector < kStripVectors; ++vector) {
      const Block block = Block::at(decoded + run * kBlockBytes<Target>, vector);
      for (int64_t i = 0; i < kRunValues; ++i) {
        const auto code = (I32)(Target::codes(block, 0, i / 4) >> i % 4 * 8 & 255);
        const F32 scale = Target::scale(block, 0, i * Target::kParts / kRunValues);
        F32 value =
            scale * to_float(Target::kCentred ? code - (1 << (Target::kCodeBits - 1)) : code);
        if constexpr (!Target::kCentred) value -= Target::minimum(block, 0);
        store(out + (run * kRunValues + i) * kWordStride + vector * kVectorBytes, value);
      }
    }
  }
}

template <class Target>
void multiply_expanded(const Int8Product& chunk, StripSums* sums) {
  constexpr int64_t kRuns = 4;
  alignas(kCacheLine) std::byte expanded[kRuns * kRunValues * kWordStride];
  for (int64_t first = 0; first < chunk.blocks; first += kRuns) {
    const int64_t runs = smaller(kRuns, chunk.blocks - first);
    expand_runs<Target>(chunk.strip + first * kBlockBytes<Target>, runs, expanded);
    const FloatProduct product{.strip = expanded,
                               .pairs = runs * kRunValues / 2,
                               .vectors = kStripVectors,
                               .inputs = chunk.inputs,
                               .count = chunk.count,
                               .input_offset = (chunk.first_run + first) * kRunValues * 4,
                               .input_stride = 4,
                               .from_zero = chunk.first_run + first == 0};
    multiply_floats<F32Values, F32Values>(product, sums);
  }
}

template <class Format>
void multiply_quantised(const StripProduct& product, StripSums* sums) {
  using Target = Decoded<Format::kParts, Format::kCodeBits, Format::kCentred>;
  // Q8_0 is bytes and scales as it stands, so decoding it would gain nothing.
  constexpr bool kIsBytes = std::is_same_v<Format, Q8_0>;
  const bool int8 = product.form == InputForm::kInt8;
  if (int8 && (kIsBytes || product.count <= kDirectInputs)) {
    return multiply_as_stored<Format, kIsBytes ? kInt8TileInputs : kDirectInputs>(product, sums);
  }

  static_assert(kChunkRuns * kBlockBytes<Target> <= kChunkBytes);
  alignas(kCacheLine) std::byte decoded[kChunkRuns * kBlockBytes<Target>];
  for_each_chunk<Format>(product, kChunkRuns, [&](const Int8Product& stored, int64_t bytes) {
    decode_blocks<Format, Target>(stored.strip, stored.blocks, decoded);
    const Int8Product chunk{decoded, stored.blocks * Format::kRuns, stored.inputs, stored.count,
                            stored.first_run};
    if (!int8) return multiply_expanded<Target>(chunk, sums);
    if constexpr (!kIsBytes) {
      multiply_int8<Target, kInt8TileInputs>(chunk, stored.strip + bytes, bytes, sums);
    }
  });
}

template <class Weights, class Inputs = F32Values>
void multiply_unquantised(const StripProduct& product, StripSums* sums) {
  multiply_float_strip<Weights, Inputs>(product.strip, product.width, kStripVectors, product.inputs,
                                        product.count, /*streaming=*/true, sums);
}

// For the types that have no decoder of their own, and take float32 inputs.
void multiply_any(const StripProduct& product, StripSums* sums) {
  alignas(kCacheLine) std::byte expanded[kMostExpanded * kWordStride];
  for (int64_t first = 0; first < product.width; first += kMostExpanded) {
    const int64_t values = smaller(kMostExpanded, product.width - first);
    expand_strip(product.type, product.strip + strip_bytes(product.type, first), values, expanded);
    const FloatProduct chunk{.strip = expanded,
                             .pairs = values / 2,
                             .vectors = kStripVectors,
                             .inputs = product.inputs,
                             .count = product.count,
                             .input_offset = first * 4,
                             .input_stride = 4,
                             .from_zero = first == 0};
    multiply_floats<F32Values, F32Values>(chunk, sums);
  }
}

}  // namespace

void multiply(const StripProduct& product, StripSums* sums) {
  switch (product.type) {
    case WeightType::kF32:
      return multiply_unquantised<F32Values>(product, sums);
    case WeightType::kF16:
      return multiply_unquantised<F16Values>(product, sums);
    case WeightType::kBF16:
      if constexpr (kHasBf16Dot) {
        if (product.form == InputForm::kBf16) {
          return multiply_unquantised<Bf16Values, Bf16Values>(product, sums);
        }
      }
      return multiply_unquantised<Bf16Values>(product, sums);
    case WeightType::kQ5_0:
      return multiply_quantised<Q5_0>(product, sums);
    case WeightType::kQ8_0:
      return multiply_quantised<Q8_0>(product, sums);
    case WeightType::kQ4_K:
      return multiply_quantised<Q4K>(product, sums);
    case WeightType::kQ5_K:
      return multiply_quantised<Q5K>(product, sums);
    case WeightType::kQ6_K:
      return multiply_quantised<Q6K>(product, sums);
    default:
      return multiply_any(product, sums);
  }
}

}  // namespace tacit::cpu::TACIT_ISA
