#include "backend/cuda/products.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/product_shapes.h"

namespace tacit::cuda {
namespace {

Product first_alone(Product product) {
  product.target_count = 1;
  return product;
}

// Returns false if the target does not fit.
bool add_exact(ExactProduct& job, const Target& target) {
  const Weights& weights = target.weights;
  ExactProduct::Matrix& place = job.matrices[job.blocks() == 0 ? 0 : 1];
  if (place.outputs > 0 || job.in.count > ExactProduct::kMostRows || !weights.is_plain() ||
      weights.factors != nullptr || target.bias != nullptr || target.accumulate) {
    return false;
  }
  place = {.weights = {weights.data, weights.inputs, 0, weights.type == WeightType::kF32},
           .out = target.out,
           .outputs = weights.outputs};
  return true;
}

}  // namespace

Target target_of(const Projection& projection) {
  return {.weights = on_gpu(*projection.weights).weights,
          .out = as_staged(projection.out),
          .bias = projection.bias.data,
          .accumulate = projection.accumulate};
}

Product product_by_head(const Staged& in, int64_t rows, const Matrix& matrix, const Staged& out,
                        const Staged& staged) {
  return {.in = in,
          .targets = {Target{.weights = on_gpu(matrix).weights, .out = out, .staged = staged}},
          .rows = static_cast<int32_t>(rows),
          .heads = static_cast<int32_t>(matrix.count)};
}

// The projections share launches where they can.
void Products::linear(Rows in, std::span<const Projection> projections) {
  const auto rows = static_cast<int32_t>(in.count);
  Product together{.target_count = 0, .rows = rows};
  ExactProduct exact{.in = in};
  const bool rounds = linear_in_int8(in, projections);
  for (const Projection& projection : projections) {
    const GpuMatrix& matrix = on_gpu(*projection.weights);
    if (rounds && int8_.has_type(matrix.weights)) continue;
    const Target target = target_of(projection);
    const Product alone{
        .in = matrix.exact ? as_staged(in) : row_ops_.stage(in), .targets = {target}, .rows = rows};
    if (matrix.exact) {
      if (context_.deterministic || context_.float32 || !add_exact(exact, target)) multiply(alone);
    } else if (may_share_launch(together, alone)) {
      together.in = alone.in;
      together.targets[together.target_count++] = target;
    } else {
      multiply(alone);
    }
  }
  const bool shares = together.target_count > 0 && rows <= ExactProduct::kBlockRows &&
                      !has_form(together, Form::kStored);
  if (together.target_count > 0) multiply(together, shares ? exact : ExactProduct{});
  if (exact.blocks() > 0 && !shares) multiply_exact(context_.stream(), exact);
}

// Takes all the projections whose types are multiplied in int8, or none, and tells which.
bool Products::linear_in_int8(Rows in, std::span<const Projection> projections) {
  const Weights* any = nullptr;
  int64_t outputs = 0;
  for (const Projection& projection : projections) {
    const Weights& weights = on_gpu(*projection.weights).weights;
    if (!int8_.has_type(weights)) continue;
    any = &weights;
    outputs += weights.outputs;
  }
  if (any == nullptr || !int8_.suits(*any, in.count, outputs)) return false;

  Product together{.in = round(in), .target_count = 0, .rows = static_cast<int32_t>(in.count)};
  for (const Projection& projection : projections) {
    const Target target = target_of(projection);
    if (!int8_.has_type(target.weights)) continue;
    if (!may_share_launch(together, {.targets = {target}})) {
      multiply_int8(together);
      together.target_count = 0;
    }
    together.targets[together.target_count++] = target;
  }
  multiply_int8(together);
  return true;
}

void Products::feed_forward(Rows in, const GatedMlp& mlp, Rows sum, Rows gate) {
  const auto rows = static_cast<int32_t>(in.count);
  const int64_t width = mlp.gate->outputs;
  const auto [rounds_in, rounds_gated] = int8_.for_mlp(mlp, rows);
  const Staged gated = reserve_gated(gated_, rows, width, rounds_gated);
  const Product up{.in = rounds_in ? round(in) : row_ops_.stage(in),
                   .targets = {Target{.weights = on_gpu(*mlp.gate).weights, .staged = gated},
                               Target{.weights = on_gpu(*mlp.up).weights}},
                   .target_count = 2,
                   .gated = true,
                   .activation = Activation::of(mlp),
                   .rows = rows};
  rounds_in ? multiply_int8(up) : multiply(up);
  const Product down{
      .in = rounds_gated ? round(as_rows(gated, rows, width)) : gated,
      .targets = {Target{
          .weights = on_gpu(*mlp.down).weights, .out = as_staged(sum), .accumulate = true}},
      .rows = rows,
      .row_gates = gate.data,
      .row_gate_stride = gate.stride};
  rounds_gated ? multiply_int8(down) : multiply(down);
}

Staged Products::reserve_gated(Scratch& scratch, int64_t rows, int64_t width, bool for_int8) const {
  if (!for_int8) return context_.reserve(scratch, rows, 1, context_.padded_input(width));
  return as_staged({scratch.reserve<float>(rows * width), rows, width, width});
}

Staged Products::round(Rows in, ChosenRows chosen) {
  return round_to_int8(context_.stream(), in,
                       rounded_.reserve<std::byte>(in.count * rounded_row_bytes(in.width)), chosen);
}

void Products::multiply_int8(const Product& product) {
  multiply_wide_int8(context_.stream(),
                     with_partials(shape_wide(context_.card(), product, kInt8BlockRows)));
}

int Products::group_rows(const GatedMlp& experts, double rows_each) const {
  constexpr double kMostRowsForWarps = 24;
  if (context_.float32) return kFloatRows;
  if (rows_each <= 3) return NarrowProduct::kRows[0];
  const Weights& gate = on_gpu(*experts.gate).weights;
  if (rows_each <= 8 || !gate.has_tiles_of(on_gpu(*experts.up).weights) || context_.deterministic) {
    return NarrowProduct::kRows[1];
  }
  const bool in_tiles =
      gate.form != Form::kStored && on_gpu(*experts.down).weights.form != Form::kStored;
  return in_tiles && context_.card().has_wgmma && rows_each > kMostRowsForWarps
             ? WideProduct::kWarpgroupRows
             : WideProduct::kRows;
}

void Products::by_expert(const Product& product, int group_rows, int64_t used) {
  if (product.in.is_float) return multiply_float(context_.stream(), product);
  if (group_rows >= WideProduct::kRows) {
    return multiply_wide(context_.stream(),
                         with_partials(shape_wide(context_.card(), product, group_rows)));
  }
  narrow({.product = product}, group_rows,
         context_.deterministic ? used : product.group_count + (product.shared_rows > 0 ? 1 : 0));
}

void Products::multiply(const Product& product, const ExactProduct& beside) {
  if (product.in.is_float) return multiply_floats(product);
  const Card& card = context_.card();
  if (suits_wide(product)) {
    const bool by_warpgroups = card.has_wgmma && product.rows > WideProduct::kRows / 2 &&
                               !has_form(product, Form::kStored);
    const int block_rows = by_warpgroups ? WideProduct::kWarpgroupRows : WideProduct::kRows;
    return multiply_wide(context_.stream(), with_partials(shape_wide(card, product, block_rows)));
  }
  // Small weights are better read again for every few rows than left to a few blocks.
  constexpr int64_t kSmallBytes = 4 << 20;
  const int64_t bytes = weight_bytes_of(product);
  const bool small = bytes <= kSmallBytes && !context_.deterministic;
  narrow({.product = product, .beside = beside}, small ? NarrowProduct::kRows[0] : product.rows,
         product.heads);
}

// Float32 as a whole is for checking, so it keeps to plain multiply-adds for longer.
void Products::multiply_floats(const Product& product) {
  const int most_plain_rows = context_.float32 ? 255 : kFloatRows;
  if (product.rows <= most_plain_rows || product.gated || context_.deterministic) {
    return multiply_float(context_.stream(), product);
  }
  multiply_float_wide(context_.stream(), with_partials(shape_float_wide(context_.card(), product)));
}

// What shares a launch varies from step to step, so under `deterministic` it must not change the
// splits.
bool Products::may_share_launch(const Product& together, const Product& added) const {
  if (together.target_count == 0) return true;
  if (together.target_count == Product::kMostTargets) return false;
  if (context_.deterministic)
    return fixed_splits(first_alone(together), 1) == fixed_splits(added, 1);
  return together.rows <= NarrowProduct::kRows[1] ||
         together.targets[0].weights.has_tiles_of(added.targets[0].weights);
}

bool Products::suits_wide(const Product& product) const {
  constexpr int kAlwaysWideRows = 128;
  constexpr int64_t kMostRereadBytes = 16 << 20;
  const Weights& first = product.targets[0].weights;
  if (context_.deterministic || product.rows <= NarrowProduct::kRows[1] ||
      !first.has_tiles_of(targets_of(product).back().weights)) {
    return false;
  }
  const int64_t reads = divide_up(product.rows, NarrowProduct::kRows[0]);
  return product.rows >= kAlwaysWideRows || reads * weight_bytes_of(product) > kMostRereadBytes;
}

// A block takes up to `rows` rows. Each row uses so many `matrices` of a stack, or for experts all
// rows together do, unless the back end is deterministic.
void Products::narrow(NarrowProduct job, int rows, int64_t matrices) {
  constexpr auto kRows = NarrowProduct::kRows;
  const Product& product = job.product;
  const Card& card = context_.card();
  const bool stored = has_form(product, Form::kStored);
  const bool low_bit = has_form(product, Form::kLowBit);
  job.block_rows =
      stored ? kRows[1] : *std::ranges::lower_bound(kRows, std::min(rows, kRows[low_bit ? 1 : 2]));
  const int64_t groups =
      matrices * (product.group_count > 0 ? 1 : divide_up(product.rows, job.block_rows));
  if (context_.deterministic) {
    job.splits = fixed_splits(product.gated ? product : first_alone(product), matrices);
  } else if (job.block_rows == kRows[0]) {
    job.splits = fastest_splits(card, product, groups);
    if (job.splits.value() == 1) job.strips_each = strips_for_each_warp(card, product, groups);
  } else {
    job.splits = fixed_splits(product, groups);
  }
  if (stored) return multiply_narrow_stored(context_.stream(), job);
  if (low_bit) return multiply_narrow_low_bit(context_.stream(), job);
  multiply_narrow(context_.stream(), job);
}

// In powers of two, so that all the sizes that the scratch has had sum to under twice its limit.
WideProduct Products::with_partials(WideProduct job) {
  if (job.splits == 1) return job;
  const auto count = static_cast<uint64_t>(job.splits * job.partials_per_split());
  job.partials = partials_.reserve<float>(static_cast<int64_t>(std::bit_ceil(count)));
  return job;
}

}  // namespace tacit::cuda
