#pragma once

#include "backend/cpu/kernels/formats/format.h"
#include "backend/cpu/kernels/prefetch_plan.h"

// Products of a strip of quantised weights with rows of int8 activations. Dot products within a run
// are exact integers; each is then scaled and added to a float sum, in order along the row.
namespace tacit::cpu::TACIT_ISA {

struct Int8Product {
  const std::byte* strip;  // at the first block to use
  int64_t blocks;
  const std::byte* const* inputs;
  int64_t count;
  int64_t first_run;  // of the inputs; the sums start from zero when it is 0
};

template <class Stored, int kVectors, int kInputs>
class Int8Tile {
 public:
  [[gnu::noinline]] static void multiply(const Int8Product& product, int64_t first_vector,
                                         int64_t first_input, Prefetcher& shared_prefetcher,
                                         StripSums* all_sums) {
    const Inputs inputs(product.inputs + first_input, product.count - first_input);
    Prefetcher prefetcher = shared_prefetcher;
    Sums sums;
    sums.start(all_sums + first_input, first_vector, product.first_run == 0);
    Block block = Block::at(product.strip, first_vector);
    int64_t offset = product.first_run * kRunBytes;
    for (int64_t left = product.blocks; left > 0; --left) {
      for_each_run<Stored, kByPairs>([&](int64_t run) TACIT_INLINE_LAMBDA {
        prefetcher.step<kPlan.level, kPlan.further>();
        pin(offset);
        add_run(block, run, inputs, offset, sums);
        offset += kRunBytes;
      });
      block = block.after(Stored::kBytes);
    }
    sums.finish(all_sums + first_input, first_vector);
    shared_prefetcher = prefetcher;
  }

 private:
  using Inputs = TileInputs<kInputs>;
  using Sums = TileSums<kVectors, kInputs>;
  using Dot = ByteDot<Stored::kCodeBits>;
  using Dots = Dot[kInputs][kVectors];
  using Sources = decltype(Stored::read(Block{}, 0, 0))[kVectors];
  static constexpr PrefetchPlan kPlan = prefetch_plan<Stored>(kInputs);
  // Only a single pass with one input waits for memory enough to gain by it.
  static constexpr bool kByPairs = Stored::kPairsInOrder && kInputs == 1 && kStripVectors == 2;
  static constexpr int64_t kRunBytes = sizeof(Int8Run);
  static constexpr int64_t kPartQuads = kRunQuads / Stored::kParts;

  TACIT_INLINE static const Int8Run& run_of(const Inputs& inputs, int input, int64_t offset) {
    return *reinterpret_cast<const Int8Run*>(inputs.rows[input] + offset);
  }

  // -128 * the sum of a part's codes.
  TACIT_INLINE static I32 part_bias(const Int8Run& run, int64_t part) {
    const auto whole = (I32)splat_word(&run.bias);
    const auto first_half = (I32)splat_word(&run.first_half_bias);
    return Stored::kParts == 1 ? whole : (part == 0 ? first_half : whole - first_half);
  }

  // What centring the codes adds to a dot product.
  TACIT_INLINE static I32 bias_of(const Int8Run& run, int64_t part) {
    return Stored::kCentred ? part_bias(run, part) >> (8 - Stored::kCodeBits) : I32{};
  }

  // The sum of a part's values.
  TACIT_INLINE static F32 sum_of(const Int8Run& run, int64_t part) {
    if (Stored::kParts == 1) return splat(run.sum);
    return to_float(part_bias(run, part)) * (run.scale / -128);
  }

  // A dot product starts from the bits of kRounder, so its bits read as the float kRounder + total.
  // `excess` is scale * kRounder, which is exact because a scale has at most 22 significant bits.
  // So a fused multiply-add gives scale * total, rounded once, and saves a conversion.
  TACIT_INLINE static F32 scaled_total(const Dot& dot, F32 scale, F32 excess) {
    const auto shifted = (F32)dot.total();
    return kFusesMultiplyAdd ? multiply_add(shifted, scale, -excess) : (shifted - kRounder) * scale;
  }

  TACIT_INLINE static void add_run(Block block, int64_t run, const Inputs& inputs, int64_t offset,
                                   Sums& sums) {
    TACIT_UNROLL
    for (int64_t part = 0; part < Stored::kParts; ++part) {
      Block code_block = block;
      pin(code_block.words);
      Dots dots;
      TACIT_UNROLL
      for (int input = 0; input < kInputs; ++input) {
        TACIT_UNROLL
        for (Dot& dot : dots[input])
          dot.start((I32)splat(kRounder), bias_of(run_of(inputs, input, offset), part));
      }
      TACIT_UNROLL
      for (int64_t half = part; half < part + 2 / Stored::kParts; ++half) {
        add_half(code_block, run, half, inputs, offset, dots);
      }
      TACIT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const F32 scale = Stored::scale(block.beside(v), run, part);
        const F32 excess = scale * kRounder;
        TACIT_UNROLL
        for (int input = 0; input < kInputs; ++input) {
          F32& sum = sums.values[input][v];
          sum = multiply_add(scaled_total(dots[input][v], scale, excess),
                             splat(run_of(inputs, input, offset).scale), sum);
        }
      }
      if constexpr (!Stored::kCentred) subtract_minimums(block, run, part, inputs, offset, sums);
    }
  }

  TACIT_INLINE static void add_half(Block block, int64_t run, int64_t half, const Inputs& inputs,
                                    int64_t offset, Dots& dots) {
    Sources sources;
    TACIT_UNROLL
    for (int v = 0; v < kVectors; ++v) sources[v] = Stored::read(block.beside(v), run, half);
    TACIT_UNROLL
    for (int64_t quad = 0; quad < kHalfQuads; ++quad) {
      add_quad(sources, run, half * kHalfQuads + quad, inputs, offset, dots);
    }
  }

  TACIT_INLINE static void add_quad(const Sources& sources, int64_t run, int64_t quad,
                                    const Inputs& inputs, int64_t offset, Dots& dots) {
    typename Dot::Weights weights[kVectors];
    TACIT_UNROLL
    for (int v = 0; v < kVectors; ++v)
      weights[v] = Dot::prepare(Stored::codes(sources[v], run, quad));
    TACIT_UNROLL
    for (int input = 0; input < kInputs; ++input) {
      const U32 codes = splat_word(run_of(inputs, input, offset).codes + 4 * quad);
      TACIT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        dots[input][v].add(weights[v], codes, quad % kPartQuads);
      }
    }
  }

  TACIT_INLINE static void subtract_minimums(Block block, int64_t run, int64_t part,
                                             const Inputs& inputs, int64_t offset, Sums& sums) {
    TACIT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const F32 minimum = Stored::minimum(block.beside(v), run, part);
      TACIT_UNROLL
      for (int input = 0; input < kInputs; ++input) {
        F32& sum = sums.values[input][v];
        sum = multiply_add(-minimum, sum_of(run_of(inputs, input, offset), part), sum);
      }
    }
  }
};

}  // namespace tacit::cpu::TACIT_ISA
