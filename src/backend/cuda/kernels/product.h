#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/staged.h"
#include "backend/cuda/kernels/weights.h"
#include "backend/op_arguments.h"

namespace tacit::cuda {

// Some of the choices that fell on one matrix of a stack. Choice c is the (c % used)-th expert of
// row c / used.
struct ExpertGroup {
  int32_t matrix = 0;
  int32_t first = 0;  // in the sorted choices
  int32_t count = 0;  // 0 in the groups left over
};

// One matrix of a product, and where its results go. Either place may be null.
struct Target {
  Weights weights;
  Staged out;  // in float32
  Staged staged;
  const float* bias = nullptr;
  bool accumulate = false;  // into `out`
};

// The settings of a GatedMlp.
struct Activation {
  static Activation of(const GatedMlp& mlp) { return {mlp.limit, mlp.alpha, mlp.up_bias}; }

  float limit = std::numeric_limits<float>::infinity();
  float alpha = 1;
  float up_bias = 0;
};

// Multiplies one input by several matrices, in one of three ways:
// - plainly;
// - by head, where head h of the input and of the output uses matrix h of the stack;
// - by expert, where each choice is an output row, and uses the matrix that its group names.
struct Product {
  static constexpr int kMostTargets = 6;
  static constexpr int kMostUnsortedChoices = 64;

  Staged in;
  std::array<Target, kMostTargets> targets;
  int32_t target_count = 1;
  bool gated = false;  // the first target gets the activation of its own result and the second's
  Activation activation;
  int32_t rows = 0;
  int32_t heads = 1;

  // By expert, there are `group_count` groups. Up to kMostUnsortedChoices choices of at most 8 rows
  // need no sorting: given their `experts`, a block finds the group that its own choice starts.
  const ExpertGroup* groups = nullptr;
  const int32_t* choices = nullptr;
  const int32_t* experts = nullptr;
  int32_t expert_end = 0;  // the choices of later experts are left out
  int32_t group_count = 0;
  Divisor choices_per_input;

  // If set, each row's results are multiplied by the sigmoid of its value here.
  const float* row_gates = nullptr;
  int64_t row_gate_stride = 0;

  // A gated, narrow product of unsorted choices may have another group before those: the shared
  // expert's, which takes so many rows plainly, with its gate and up as the targets from
  // kSharedTarget on.
  static constexpr int kSharedTarget = 2;
  int32_t shared_rows = 0;
};

// A few rows times exact F32 or BF16 weights, such as a router's. A block takes two outputs.
struct ExactProduct {
  static constexpr int kBlockRows = 8;
  static constexpr int kMostRows = 48;

  struct Matrix {
    constexpr int blocks() const { return (outputs + 1) / 2; }

    Staged weights;
    Staged out;
    int32_t outputs = 0;
  };

  constexpr int blocks() const { return matrices[0].blocks() + matrices[1].blocks(); }

  Rows in;
  std::array<Matrix, 2> matrices;  // those left over have no outputs
};

void multiply_exact(Stream& stream, const ExactProduct& job);

// The other kernels, with the most rows that a block takes, which is also the most in an expert's
// group.

// Bound by reading the weights. Each row's result is the same in any batch, given `splits`.
struct NarrowProduct {
  static constexpr std::array kRows = {8, 16, 32};
  static constexpr int kWarps = 8;       // in a block, unless a strip has more
  static constexpr int kMostWarps = 24;  // which only blocks of 8 rows may have

  constexpr int warps_per_strip() const { return splits.value() * (product.gated ? 2 : 1); }
  constexpr int warps() const { return std::max(warps_per_strip(), +kWarps); }
  constexpr int threads() const { return 32 * warps(); }
  constexpr int target_count() const { return product.gated ? 1 : product.target_count; }

  Product product;
  int32_t block_rows = kRows[0];
  Divisor splits;           // warps that share a strip
  int32_t strips_each = 1;  // above 1 only for one target in tiles, without splits
  ExactProduct beside;      // for further blocks, if there is only one block of 8 rows
};

void multiply_narrow(Stream& stream, const NarrowProduct& job);

// The same where any target is in kLowBit form, and where any is in kStored form. Their blocks take
// up to kRows[1] rows, and the latter's exactly that.
void multiply_narrow_low_bit(Stream& stream, const NarrowProduct& job);
void multiply_narrow_stored(Stream& stream, const NarrowProduct& job);

// A product of many rows, in which a warp takes two strips: adjacent ones, or one each of a gate
// and its up matrix. Where that would leave the card idle, the inputs are split among blocks as
// well, and a second kernel adds their partial sums in order. Experts are never split.
struct WideProduct {
  static constexpr int kPairOutputs = 2 * kStripRows;
  static constexpr int kRows = 64;
  static constexpr int kWarpgroupRows = 128;
  static constexpr int kFloatRows = 32;
  static constexpr int kWarps = 4;

  static constexpr int warps_for(int block_rows) {
    return block_rows > kRows ? 2 * kWarps : kWarps;
  }

  // They are numbered through all the targets.
  constexpr int pairs() const {
    if (product.gated) return product.targets[0].weights.strips();
    int count = 0;
    for (int i = 0; i < product.target_count; ++i) count += product.targets[i].weights.pairs();
    return count;
  }

  constexpr int64_t partials_per_split() const {
    return int64_t{product.heads} * product.rows * pairs() * kPairOutputs;
  }

  Product product;
  int32_t block_rows = kRows;
  int32_t splits = 1;
  float* partials = nullptr;  // [splits][heads][rows][pairs][kPairOutputs]
};

// Bound by the tensor cores. All its targets have the same tiles. Blocks of kWarpgroupRows need
// Hopper's wgmma, and weights in tiles.
void multiply_wide(Stream& stream, const WideProduct& job);

// Exact weights and float32 inputs, for one plain target in kStored form. Every warp is by itself,
// with kFloatRows rows.
void multiply_float_wide(Stream& stream, const WideProduct& job);

// Used by both.
void add_partial_sums(Stream& stream, const WideProduct& job);

// Exact weights and float32 inputs, for one target or a gated two in kStored form. Each row's
// result is the same in any batch.
inline constexpr int kFloatRows = 8;
void multiply_float(Stream& stream, const Product& product);

}  // namespace tacit::cuda
