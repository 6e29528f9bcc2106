// Chooses how a strip meets its inputs. A few inputs take the weights straight from memory, at
// memory's speed. For more, a chunk is decoded once into the first-level cache and shared.

#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/float_tile.h"
#include "backend/cpu/kernels/int8_tile.h"

namespace tacit::cpu::TACIT_ISA {
namespace {

// The most inputs for which a tile as wide as the strip fits the registers.
constexpr int kDirectInputs = kStripVectors <= 2 ? 4 : (kStripVectors <= 4 ? 2 : 1);

template <class Format>
constexpr int64_t kBlockBytes = Format::kBytes * kStripRows;

template <class Format>
void multiply_directly(const StripProduct& product, StripSums* sums) {
  const Int8Product whole{.strip = product.strip,
                          .blocks = product.width / kRunValues / Format::kRuns,
                          .inputs = product.inputs,
                          .count = product.count,
                          .first_run = 0};
  Prefetcher prefetcher =
      Prefetcher::over(product.strip + kStreamAheadBytes, kBlockBytes<Format>, Format::kRuns);
  with_constant<kDirectInputs>(product.count, [&](auto inputs) {
    Int8Tile<Format, kStripVectors, inputs>::multiply(whole, 0, 0, prefetcher, sums);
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

template <class Target>
void multiply_decoded(const Int8Product& chunk, const std::byte* ahead, int64_t bytes,
                      StripSums* sums) {
  const int64_t tiles = (chunk.count + kInt8TileInputs - 1) / kInt8TileInputs * kStripVectors / 2;
  Prefetcher prefetcher = Prefetcher::over(ahead, bytes, tiles * chunk.blocks);
  for_each_tile<kInt8TileInputs>(chunk.count, [&](int64_t first, auto size) {
    for (int64_t vector = 0; vector < kStripVectors; vector += 2) {
      Int8Tile<Target, 2, size>::multiply(chunk, vector, first, prefetcher, sums);
    }
  });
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
  if (product.form == InputForm::kInt8 && product.count <= kDirectInputs) {
    multiply_directly<Format>(product, sums);
    return;
  }
  // Q8_0 is bytes and scales as it stands.
  constexpr bool kNeedsDecoding = !std::is_same_v<Format, Q8_0>;
  using Target =
      std::conditional_t<kNeedsDecoding,
                         Decoded<Format::kParts, Format::kCodeBits, Format::kCentred>, Format>;
  constexpr int64_t kChunkRuns = 16;
  static_assert(kChunkRuns * kBlockBytes<Target> <= kChunkBytes);
  alignas(kCacheLine) std::byte decoded[kChunkRuns * kBlockBytes<Target>];

  const int64_t all_runs = product.width / kRunValues;
  const std::byte* stored = product.strip;
  for (int64_t first = 0; first < all_runs; first += kChunkRuns) {
    const int64_t runs = smaller(kChunkRuns, all_runs - first);
    const int64_t blocks = runs / Format::kRuns;
    const int64_t bytes = blocks * kBlockBytes<Format>;
    if constexpr (kNeedsDecoding) decode_blocks<Format, Target>(stored, blocks, decoded);
    const Int8Product chunk{kNeedsDecoding ? decoded : stored, runs, product.inputs, product.count,
                            first};
    stored += bytes;
    if (product.form == InputForm::kInt8) {
      multiply_decoded<Target>(chunk, stored, bytes, sums);
    } else {
      multiply_expanded<Target>(chunk, sums);
    }
  }
}

template <class Weights, class Inputs = F32Values>
void multiply_unquantised(const StripProduct& product, StripSums* sums) {
  multiply_float_strip<Weights, Inputs>(product.strip, product.width, kStripVectors, product.inputs,
                                        product.count, /*streaming=*/true, sums);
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
  }
}

}  // namespace tacit::cpu::TACIT_ISA
