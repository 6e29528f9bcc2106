// Chooses how a quantised strip meets its inputs. A few inputs take the weights straight from
// memory, at memory's speed. For more, a chunk is decoded once into the first-level cache and
// shared.

#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/float_tile.h"
#include "backend/cpu/kernels/formats/grids.h"
#include "backend/cpu/kernels/formats/grouped.h"
#include "backend/cpu/kernels/formats/simple.h"
#include "backend/cpu/kernels/int8_tile.h"
#include "backend/cpu/kernels/prefetch_plan.h"

namespace tacit::cpu::TACIT_ISA {
namespace {

constexpr int64_t kChunkRuns = 16;

template <class Stored>
constexpr int64_t kBlockBytes = Stored::kBytes * kStripRows;

// Covers a product with tiles, and meanwhile prefetches `bytes` bytes from `ahead`.
template <class Stored, int kMostInputs>
void multiply_int8(const Int8Product& product, const std::byte* ahead, int64_t bytes,
                   StripSums* sums) {
  const int64_t tiles = (product.count + kMostInputs - 1) / kMostInputs * kStripVectors / 2;
  const bool is_passing = product.count <= kMostDirectInputs && streams_best_in_passing();
  Prefetcher prefetcher =
      Prefetcher::over(ahead, bytes, tiles * product.blocks * Stored::kRuns, is_passing);
  for_each_tile<kMostInputs>(product.count, [&](int64_t first, auto size) {
    for (int64_t vector = 0; vector < kStripVectors; vector += 2) {
      Int8Tile<Stored, 2, size>::multiply(product, vector, first, prefetcher, sums);
    }
  });
}

template <class Stored>
TACIT_INLINE Int8Product part_of(const StripProduct& product, int64_t first_block, int64_t blocks) {
  return {product.strip + first_block * kBlockBytes<Stored>, blocks, product.inputs, product.count,
          first_block * Stored::kRuns};
}

template <class Stored>
TACIT_INLINE int64_t blocks_of(const StripProduct& product) {
  return product.width / kRunValues / Stored::kRuns;
}

template <class Stored>
TACIT_INLINE const std::byte* next_strip(const StripProduct& product) {
  if (product.next != nullptr) return product.next;
  return product.strip + blocks_of<Stored>(product) * kBlockBytes<Stored>;
}

// Calls body(chunk, what comes after it, its bytes) along a strip.
template <class Stored, class Body>
TACIT_INLINE void for_each_chunk(const StripProduct& product, const Body& body) {
  constexpr int64_t kChunkBlocks = kChunkRuns / Stored::kRuns;
  const int64_t all = blocks_of<Stored>(product);
  for (int64_t first = 0; first < all; first += kChunkBlocks) {
    const Int8Product chunk = part_of<Stored>(product, first, smaller(kChunkBlocks, all - first));
    const int64_t bytes = chunk.blocks * kBlockBytes<Stored>;
    body(chunk, first + chunk.blocks < all ? chunk.strip + bytes : next_strip<Stored>(product),
         bytes);
  }
}

// One tile as wide as the strip, and so a single pass over the weights. It is cut where a passing
// prefetch goes on to the next strip.
template <class Stored, int kMostInputs>
void multiply_in_one_pass(const StripProduct& product, StripSums* sums) {
  const auto multiply = [&](const Int8Product& part, Prefetcher prefetcher) {
    with_constant<kMostInputs>(product.count, [&](auto size) {
      Int8Tile<Stored, kStripVectors, size>::multiply(part, 0, 0, prefetcher, sums);
    });
  };
  constexpr int64_t kStepBytes = kBlockBytes<Stored> / Stored::kRuns;
  const int64_t all = blocks_of<Stored>(product);
  const Int8Product whole = part_of<Stored>(product, 0, all);
  const bool is_in_order = std::is_same_v<Stored, Q80> && product.count <= kStreamingInputs;
  if (is_in_order && product.next == nullptr && streams_best_unaided()) return multiply(whole, {});
  if (!streams_best_in_passing()) {
    return multiply(whole, {product.strip + prefetch_plan<Stored>().ahead, kStepBytes});
  }
  const int64_t last = smaller(all, (kPassingAheadBytes - 1) / kBlockBytes<Stored> + 1);
  if (last < all) {
    multiply(part_of<Stored>(product, 0, all - last),
             {product.strip + last * kBlockBytes<Stored>, kStepBytes, /*is_passing=*/true});
  }
  multiply(part_of<Stored>(product, all - last, last),
           {next_strip<Stored>(product), kStepBytes, /*is_passing=*/true});
}

// Narrow vectors have the registers for a single pass only with very few inputs.
template <class Stored>
constexpr int kOnePassInputs = kStripVectors == 2            ? Stored::kDirectInputs
                               : std::is_same_v<Stored, Q80> ? kStreamingInputs
                                                             : 0;

template <class Stored, int kMostInputs>
void multiply_as_stored(const StripProduct& product, StripSums* sums) {
  if constexpr (kOnePassInputs<Stored> > 0) {
    if (product.count <= kOnePassInputs<Stored>) {
      return multiply_in_one_pass<Stored, kOnePassInputs<Stored>>(product, sums);
    }
  }
  for_each_chunk<Stored>(product,
                         [&](const Int8Product& chunk, const std::byte* next, int64_t bytes) {
                           multiply_int8<Stored, kMostInputs>(chunk, next, bytes, sums);
                         });
}

// Decodes a chunk, and meanwhile prefetches `bytes` bytes from `ahead`.
template <class Stored>
void decode_chunk(const Int8Product& chunk, const std::byte* ahead, int64_t bytes, std::byte* out) {
  using Target = DecodedFrom<Stored>;
  constexpr PrefetchPlan kPlan = prefetch_plan<Stored>();
  Prefetcher prefetcher =
      Prefetcher::over(ahead, bytes, chunk.blocks * kStripVectors * Stored::kRuns);
  for (int64_t index = 0; index < chunk.blocks; ++index) {
    for (int64_t vector = 0; vector < kStripVectors; ++vector) {
      const Block block = Block::at(chunk.strip + index * kBlockBytes<Stored>, vector);
      std::byte* to = out + index * Stored::kRuns * kBlockBytes<Target> + vector * kVectorBytes;
      for_each_run<Stored>([&](int64_t run) TACIT_INLINE_LAMBDA {
        prefetcher.step<kPlan.level, kPlan.further>();
        Target::template write<Stored>(block, run, to + run * kBlockBytes<Target>);
      });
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
        const int64_t part = i * Target::kParts / kRunValues;
        const F32 scale = Target::scale(block, 0, part);
        F32 value =
            scale * to_float(Target::kCentred ? code - (1 << (Target::kCodeBits - 1)) : code);
        if constexpr (!Target::kCentred) value -= Target::minimum(block, 0, part);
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
    multiply_f32(product, sums);
  }
}

template <class Stored>
void multiply_format(const StripProduct& product, StripSums* sums) {
  constexpr bool kAlwaysDirect = Stored::kDirectInputs == kInt8TileInputs;
  const bool int8 = product.form == InputForm::kInt8;
  if constexpr (Stored::kDirectInputs > 0) {
    if (int8 && (kAlwaysDirect || product.count <= Stored::kDirectInputs)) {
      return multiply_as_stored<Stored, Stored::kDirectInputs>(product, sums);
    }
  }

  using Target = DecodedFrom<Stored>;
  alignas(kCacheLine) std::byte decoded[kChunkRuns * kBlockBytes<Target>];
  for_each_chunk<Stored>(
      product, [&](const Int8Product& stored, const std::byte* next, int64_t bytes) {
        // The next chunk is prefetched during whichever takes longer, decoding or multiplying.
        const int64_t early_bytes = product.count <= kMostDirectInputs ? bytes : 0;
        decode_chunk<Stored>(stored, next, early_bytes, decoded);
        const Int8Product chunk{decoded, stored.blocks * Stored::kRuns, stored.inputs, stored.count,
                                stored.first_run};
        if (!int8) return multiply_expanded<Target>(chunk, sums);
        if constexpr (!kAlwaysDirect) {
          multiply_int8<Target, kInt8TileInputs>(chunk, next, bytes - early_bytes, sums);
        }
      });
}

}  // namespace

void multiply_quantised(const StripProduct& product, StripSums* sums) {
  switch (product.type) {
    case WeightType::kQ1_0:
      return multiply_format<Q10>(product, sums);
    case WeightType::kTQ1_0:
      return multiply_format<Tq10>(product, sums);
    case WeightType::kTQ2_0:
      return multiply_format<Tq20>(product, sums);
    case WeightType::kQ4_0:
      return multiply_format<Q40>(product, sums);
    case WeightType::kQ4_1:
      return multiply_format<Q41>(product, sums);
    case WeightType::kQ5_0:
      return multiply_format<Q50>(product, sums);
    case WeightType::kQ5_1:
      return multiply_format<Q51>(product, sums);
    case WeightType::kQ8_0:
      return multiply_format<Q80>(product, sums);
    case WeightType::kQ2_K:
      return multiply_format<Q2K>(product, sums);
    case WeightType::kQ3_K:
      return multiply_format<Q3K>(product, sums);
    case WeightType::kQ4_K:
      return multiply_format<Q4K>(product, sums);
    case WeightType::kQ5_K:
      return multiply_format<Q5K>(product, sums);
    case WeightType::kQ6_K:
      return multiply_format<Q6K>(product, sums);
    case WeightType::kIQ1_S:
      return multiply_format<Iq1S>(product, sums);
    case WeightType::kIQ1_M:
      return multiply_format<Iq1M>(product, sums);
    case WeightType::kIQ2_XXS:
      return multiply_format<Iq2Xxs>(product, sums);
    case WeightType::kIQ2_XS:
      return multiply_format<Iq2Xs>(product, sums);
    case WeightType::kIQ2_S:
      return multiply_format<Iq2S>(product, sums);
    case WeightType::kIQ3_XXS:
      return multiply_format<Iq3Xxs>(product, sums);
    case WeightType::kIQ3_S:
      return multiply_format<Iq3S>(product, sums);
    case WeightType::kIQ4_NL:
      return multiply_format<Iq4Nl>(product, sums);
    case WeightType::kIQ4_XS:
      return multiply_format<Iq4Xs>(product, sums);
    case WeightType::kMXFP4:
      return multiply_format<Mxfp4>(product, sums);
    case WeightType::kNVFP4:
      return multiply_format<Nvfp4>(product, sums);
    case WeightType::kINT4:
      return multiply_format<Int4>(product, sums);
    case WeightType::kUINT4:
      return multiply_format<Uint4<1>>(product, sums);
    case WeightType::kUINT4_128:
      return multiply_format<Uint4<4>>(product, sums);
    case WeightType::kF32:
    case WeightType::kF16:
    case WeightType::kBF16:
    case WeightType::kFP8:
      break;  // multiply() has these
  }
}

}  // namespace tacit::cpu::TACIT_ISA
