#pragma once

#include "backend/cpu/kernels/float_tile.h"
#include "backend/cpu/kernels/prefetch_plan.h"
#include "base/float16.h"

// Products of a strip of FP8 blocks with rows of BF16 or float32. E4M3 has too wide a range for
// int8, but each code is exactly a BF16. A block's codes are multiplied and summed as they are, and
// the sum is then scaled.
namespace tacit::cpu::TACIT_ISA {

inline constexpr int64_t kFp8Values = 128;
inline constexpr int64_t kFp8Quads = kFp8Values / 4;

// A block of a strip has a word of scales, then a word for each four codes.
inline constexpr int64_t kFp8BlockBytes = (1 + kFp8Quads) * kWordStride;

// For inputs of `Values`: word `index` of four codes widened to that form, and its product.
template <class Values>
struct Fp8As;

template <>
struct Fp8As<F32Values> {
  // The product corrects the exponent's bias, and normalises a subnormal on the way. The code for
  // NaN, which no quantiser writes, comes out as 480.
  TACIT_INLINE static U32 widened(U32 codes, int64_t index) {
    const auto bits = (U32)((I32)(codes << (24 - 8 * index)) >> 4) & 0x87f00000;
    return (U32)((F32)bits * 0x1p120F);
  }
  TACIT_INLINE static F32 add_product(U32 weights, U32 inputs, F32 sum) {
    return multiply_add((F32)weights, (F32)inputs, sum);
  }
};

#if defined(TACIT_BF16_DOT)
template <>
struct Fp8As<Bf16Values> {
  struct Magnitudes {
    alignas(kCacheLine) uint16_t bits[128];
  };
  static constexpr Magnitudes kMagnitudes = [] {
    Magnitudes table{};
    for (uint8_t code = 0; code < 128; ++code)
      table.bits[code] = float_to_bf16(e4m3_to_float(code));
    return table;
  }();

  TACIT_INLINE static U32 widened(U32 codes, int64_t index) {
    const U32 doubled = pick_bytes(codes, 2 * index, 2 * index, 2 * index + 1, 2 * index + 1);
    return look_up_halves<128>(kMagnitudes.bits, doubled) | (doubled & 0x80008000);
  }
  TACIT_INLINE static F32 add_product(U32 weights, U32 inputs, F32 sum) {
    return bf16_dot_add(weights, inputs, sum);
  }
};
#endif

// Calls body(index, vector, widened word) along a block, in the order of each row, and meanwhile
// prefetches `ahead_bytes` of a later one.
template <class Values, class Body>
TACIT_INLINE void widen_fp8_block(const std::byte* block, int64_t ahead_bytes, const Body& body) {
  constexpr int64_t kQuadWords = 2 * Values::kPairWords;
  const bool is_passing = streams_best_in_passing();
  const int64_t distance = is_passing ? kPassingAheadBytes : kStreamAheadBytes;
  Prefetcher prefetcher = Prefetcher::over(block + distance, ahead_bytes, kFp8Quads, is_passing);
  for (int64_t quad = 0; quad < kFp8Quads; ++quad) {
    prefetcher.step();
    TACIT_UNROLL
    for (int64_t v = 0; v < kStripVectors; ++v) {
      const auto codes = load<U32>(block + (1 + quad) * kWordStride + v * kVectorBytes);
      TACIT_UNROLL
      for (int64_t word = 0; word < kQuadWords; ++word) {
        body(quad * kQuadWords + word, v, Fp8As<Values>::widened(codes, word));
      }
    }
  }
}

TACIT_INLINE void add_scaled(const std::byte* block, int64_t vector, F32 block_sum,
                             StripSums& sums) {
  float* sum = sums.values + vector * kLanes;
  store(sum, multiply_add(load<F32>(block + vector * kVectorBytes), block_sum, load<F32>(sum)));
}

// The most inputs whose sums over a whole strip fit the registers, and are worth compiling for.
inline constexpr int kFp8DirectInputs = kLanes == 16 ? 4 : 2 * kFloatTileInputs / kStripVectors;

// A few inputs take the codes straight from memory.
template <class Values, int kInputs>
void add_stored_fp8(const std::byte* block, const StripProduct& product, int64_t input_offset,
                    StripSums* sums) {
  const TileInputs<kInputs> inputs(product.inputs, kInputs);
  F32 block_sums[kInputs][kStripVectors] = {};
  const auto add_word = [&](int64_t word, int64_t v, U32 weights) TACIT_INLINE_LAMBDA {
    TACIT_UNROLL
    for (int input = 0; input < kInputs; ++input) {
      const U32 values = splat_word(inputs.rows[input] + input_offset + 4 * word);
      block_sums[input][v] = Fp8As<Values>::add_product(weights, values, block_sums[input][v]);
    }
  };
  widen_fp8_block<Values>(block, kFp8BlockBytes, add_word);
  TACIT_UNROLL
  for (int input = 0; input < kInputs; ++input) {
    TACIT_UNROLL
    for (int64_t v = 0; v < kStripVectors; ++v)
      add_scaled(block, v, block_sums[input][v], sums[input]);
  }
}

// More inputs share a block that is widened into the first-level cache.
template <class Values>
void add_widened_fp8(const std::byte* block, const StripProduct& product, int64_t input_offset,
                     StripSums* sums) {
  alignas(kCacheLine) std::byte widened[kFp8Values / 2 * Values::kPairWords * kWordStride];
  widen_fp8_block<Values>(block, 0, [&](int64_t word, int64_t v, U32 weights) TACIT_INLINE_LAMBDA {
    store(widened + word * kWordStride + v * kVectorBytes, weights);
  });

  constexpr int64_t kGroupInputs = 4 * kFloatTileInputs;
  StripSums block_sums[kGroupInputs];
  for (int64_t first = 0; first < product.count; first += kGroupInputs) {
    const FloatProduct group{.strip = widened,
                             .pairs = kFp8Values / 2,
                             .vectors = kStripVectors,
                             .inputs = product.inputs + first,
                             .count = smaller(kGroupInputs, product.count - first),
                             .input_offset = input_offset,
                             .input_stride = 4,
                             .from_zero = true};
    multiply_floats<Values, Values>(group, block_sums, block + kStreamAheadBytes,
                                    first == 0 ? kFp8BlockBytes : 0);
    for (int64_t input = 0; input < group.count; ++input) {
      TACIT_UNROLL
      for (int64_t v = 0; v < kStripVectors; ++v) {
        add_scaled(block, v, load<F32>(block_sums[input].values + v * kLanes), sums[first + input]);
      }
    }
  }
}

template <class Values>
void multiply_fp8(const StripProduct& product, StripSums* sums) {
  std::memset(sums, 0, product.count * sizeof(StripSums));
  for (int64_t index = 0; index < product.width / kFp8Values; ++index) {
    const std::byte* block = product.strip + index * kFp8BlockBytes;
    const int64_t offset = index * kFp8Values / 2 * Values::kPairWords * 4;
    if (product.count > kFp8DirectInputs) {
      add_widened_fp8<Values>(block, product, offset, sums);
      continue;
    }
    with_constant<kFp8DirectInputs>(product.count, [&](auto count) {
      add_stored_fp8<Values, count>(block, product, offset, sums);
    });
  }
}

}  // namespace tacit::cpu::TACIT_ISA
