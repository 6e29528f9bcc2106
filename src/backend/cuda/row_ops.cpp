#include "backend/cuda/row_ops.h"

namespace tacit::cuda {
namespace {

using Kind = RowInstruction::Kind;

RowInstruction between(Kind kind, Rows in, Rows out) {
  return {.kind = kind,
          .width = static_cast<int32_t>(in.width),
          .in = in.data,
          .in_stride = in.stride,
          .out = out.data,
          .out_stride = out.stride};
}

void set_parts(RowInstruction& instruction, int64_t stride) {
  instruction.part_stride = static_cast<int32_t>(stride);
  instruction.parts = static_cast<int32_t>(divide_up(instruction.width, stride));
}

}  // namespace

void RowOps::add(const RowInstruction& instruction, Rows in, Rows out) {
  context_.row_queue.add(instruction, out.count, {Footprint::of(in)},
                         {Footprint::of(out), Footprint::of(instruction.staged, out.count)});
}

void RowOps::copy(Rows in, Rows out) {
  add(between(Kind::kCopy, in, out), in, out);
}

void RowOps::clear(Rows out) {
  add(between(Kind::kClear, out, out), out, out);
}

void RowOps::move(Rows from, Rows to) {
  RowInstruction instruction = between(Kind::kMove, from, from);
  instruction.staged = as_staged(to);
  add(instruction, from, from);
}

void RowOps::add_staged(Rows in, const Staged& added, Rows out) {
  RowInstruction instruction = between(Kind::kAdd, in, out);
  instruction.staged = added;
  add(instruction, in, out);
}

void RowOps::sum_over_peers(Rows base, const PeerSum& peers, Rows part_and_sum) {
  context_.row_queue.set_peers(peers);
  add(between(Kind::kPeerSum, base, part_and_sum), base, part_and_sum);
}

void RowOps::gather(Rows in, Rows out) {
  Footprint anywhere = Footprint::of(in);
  anywhere.stride = 0;
  context_.row_queue.add(between(Kind::kGather, in, out), out.count, {anywhere},
                         {Footprint::of(out)});
}

void RowOps::rms_norm(const op::RmsNorm& norm, bool feeds_matmul) {
  const auto& [in, weight, epsilon, out] = norm;
  RowInstruction instruction = between(Kind::kRmsNorm, in, out);
  set_parts(instruction, weight.size);
  instruction.vector = weight.data;
  instruction.constant = epsilon;
  if (feeds_matmul) instruction.staged = will_stage(out);
  add(instruction, in, out);
}

void RowOps::layer_norm(Rows in_out, Vector weight, Vector bias, float epsilon) {
  RowInstruction instruction = between(Kind::kLayerNorm, in_out, in_out);
  instruction.vector = weight.data;
  instruction.bias = bias.data;
  instruction.constant = epsilon;
  add(instruction, in_out, in_out);
}

void RowOps::rope(Rows in_out, const Rotation& rotation) {
  RowInstruction instruction = between(Kind::kRope, in_out, in_out);
  instruction.out += rotation.offset;
  instruction.pairs = rotation.style == RopeStyle::kPairs;
  set_parts(instruction, rotation.head_dim);
  instruction.part_width = static_cast<int32_t>(rotation.frequencies.size);
  instruction.vector = rotation.frequencies.data;
  instruction.constant = rotation.magnitude;
  instruction.run = rotation.run;
  add(instruction, in_out, in_out);
}

void RowOps::cache_write(Rows in, const CacheRows& cache) {
  write_entries(in, cache, {.ratio = 1});
}

void RowOps::write_entries(Rows in, const CacheRows& cache, const Entries& entries) {
  RowInstruction instruction = between(Kind::kCache, in, {});
  instruction.cache = cache;
  set_parts(instruction, cache.dim);
  instruction.run = static_cast<int32_t>(entries.ratio);
  instruction.delay = static_cast<int32_t>(entries.delay);
  instruction.part_width = static_cast<int32_t>(entries.span());
  context_.row_queue.add(instruction, in.count, {Footprint::of(in)}, {});
}

void RowOps::gate(const op::Gate& gate, bool feeds_matmul) {
  const auto& [in_out, gates, function] = gate;
  RowInstruction instruction = between(
      function == GateFunction::kSilu ? Kind::kSiluGate : Kind::kSigmoidGate, gates, in_out);
  if (feeds_matmul) instruction.staged = will_stage(in_out);
  add(instruction, gates, in_out);
}

void RowOps::merge_streams(const op::MergeStreams& merge) {
  RowInstruction instruction = between(Kind::kMerge, merge.streams, merge.out);
  instruction.width = static_cast<int32_t>(merge.out.width);
  instruction.mixes = {merge.mixes.data,
                       static_cast<int32_t>(merge.mixes.stride),
                       static_cast<int32_t>(merge.mixes.width),
                       static_cast<int32_t>(merge.config.streams),
                       static_cast<int32_t>(merge.config.sinkhorn_rounds),
                       merge.config.epsilon};
  instruction.vector = merge.scale.data;
  instruction.bias = merge.base.data;
  instruction.constant = merge.norm_epsilon;
  context_.row_queue.add(instruction, merge.out.count, {Footprint::of(merge.streams)},
                         {Footprint::of(merge.mixes), Footprint::of(merge.out)});
}

void RowOps::spread_streams(const op::SpreadStreams& spread) {
  const auto& [update, mixes, streams] = spread;
  RowInstruction instruction = between(Kind::kSpread, update, streams);
  instruction.mixes = {mixes.data, static_cast<int32_t>(mixes.stride),
                       static_cast<int32_t>(mixes.width),
                       static_cast<int32_t>(streams.width / update.width)};
  context_.row_queue.add(instruction, update.count, {Footprint::of(mixes)},
                         {Footprint::of(update), Footprint::of(streams)});
}

Staged RowOps::stage(Rows in) {
  if (in == staged_source_) return staged_;
  staged_ = stage(in, 1, in.width);
  staged_source_ = in;
  return staged_;
}

Staged RowOps::stage(Rows in, int64_t heads, int64_t width) {
  if (context_.float32) return as_staged(in, heads);
  forget();
  const Staged staged = context_.reserve(staging_, in.count, heads, context_.padded_input(width));
  stage_part(in, heads, {0, width}, staged.head_stride, staged);
  return staged;
}

void RowOps::stage_part(Rows in, int64_t heads, Range values, int64_t padded_width,
                        const Staged& to) {
  RowInstruction instruction = between(Kind::kStage, in, {});
  instruction.in += values.begin;
  set_parts(instruction, in.width / heads);
  instruction.part_width = static_cast<int32_t>(values.size());
  instruction.padded_width = static_cast<int32_t>(padded_width);
  instruction.staged = to;
  context_.row_queue.add(instruction, in.count, {Footprint::of(in)}, {Footprint::of(to, in.count)});
}

Staged RowOps::will_stage(Rows rows) {
  forget();
  if (context_.float32 || rows.width % kInputMultiple != 0) return {};
  staged_source_ = rows;
  staged_ = context_.reserve(staging_, rows.count, 1, rows.width);
  return staged_;
}

void RowOps::will_change(Rows rows) {
  if (staged_source_.data != nullptr &&
      Footprint::of(rows).overlaps(Footprint::of(staged_source_))) {
    forget();
  }
}

}  // namespace tacit::cuda
