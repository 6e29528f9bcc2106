#pragma once

#include "backend/cuda/kernels/fours.cuh"
#include "backend/cuda/kernels/row_program.h"
#include "backend/cuda/kernels/team.cuh"
#include "backend/fp8.h"

// How a block runs its part of a row program, and the instructions that prepare attention. In a
// decode step little else runs meanwhile, so the loops ask for several values before they use any.
namespace tacit::cuda {

struct RowBlock {
  int64_t row;
  int index;  // among the row's
};

struct Parts {
  int begin;
  int end;
};

__device__ __forceinline__ Parts own_parts(const RowInstruction& op, RowBlock block) {
  const int first = op.first_part + (block.index - op.first_block) * op.parts_per_block;
  return {std::max(first, 0), std::min(first + op.parts_per_block, op.parts)};
}

// Calls body(team, part) for the block's parts. An only part gets a team for its `width`, and
// several get a warp each.
template <class Body>
__device__ __forceinline__ void for_each_part(const RowInstruction& op, RowBlock block, int width,
                                              const Body& body) {
  const auto [begin, end] = own_parts(op, block);
  const Team team = op.parts == 1 ? Team::for_width(width) : Team::warp();
  for (int part = op.parts == 1 ? begin : begin + warp_index(); part < end; part += warp_count())
    body(team, part);
}

__device__ __forceinline__ void stage(const RowInstruction& op, RowBlock block, const float* in) {
  for_each_part(op, block, op.width, [&](Team team, int part) {
    const Staged to = op.staged.from_row(block.row).from_value(part * op.staged.head_stride);
    team.for_each(
        fours_in(op.padded_width),
        [&](int i) { return load_four(in + part * op.part_stride, op.part_width, i); },
        [&](int i, float4 values) { store_four(to, op.padded_width, i, values); });
  });
}

__device__ __forceinline__ void rms_norm(const RowInstruction& op, RowBlock block, const float* in,
                                         float* out) {
  const int size = op.part_stride;
  for_each_part(op, block, size, [&](Team team, int part) {
    const int first = part * size;
    const auto load = [&](int i) { return load_four(in + first, size, i); };
    float squares = 0;
    team.for_each(fours_in(size), load,
                  [&](int /*i*/, float4 x) { squares = add_dot(squares, x, x); });
    const float scale = inverse_root(team.sum(squares), size, op.constant);
    team.for_each(
        fours_in(size),
        [&](int i) { return weigh_four(load(i), scale, load_four(op.vector, size, i)); },
        [&](int i, float4 values) {
          store_four(out + first, size, i, values);
          if (op.staged.data == nullptr) return;
          store_four(op.staged.from_row(block.row).from_value(first), size, i, values);
        });
  });
}

__device__ __forceinline__ void layer_norm(const RowInstruction& op, float* x) {
  const Team team = Team::for_width(op.width);
  const auto sum_of = [&](const auto& term) {
    float sum = 0;
    team.for_each<4>(
        op.width, [&](int i) { return x[i]; }, [&](int /*i*/, float value) { sum += term(value); });
    return team.sum(sum);
  };
  const float mean = sum_of([](float value) { return value; }) / static_cast<float>(op.width);
  const float scale = inverse_root(
      sum_of([&](float value) { return (value - mean) * (value - mean); }), op.width, op.constant);
  team.for_each<4>(
      op.width, [&](int i) { return (x[i] - mean) * scale * op.vector[i] + op.bias[i]; },
      [&](int i, float value) { x[i] = value; });
}

// The float32 angle is the model's. Its turns are worked out to twice the precision, since sincosf
// would need local memory, and doubles are slow on most cards.
__device__ __forceinline__ float2 cosine_and_sine(float angle) {
  constexpr double kTurnsPerRadian = std::numbers::inv_pi / 2;
  constexpr auto kHigh = static_cast<float>(kTurnsPerRadian);
  constexpr auto kLow = static_cast<float>(kTurnsPerRadian - kHigh);
  const float turns = angle * kHigh;
  const float rest = fmaf(angle, kLow, fmaf(angle, kHigh, -turns));
  float2 result{};
  sincospif(2 * (turns - rintf(turns) + rest), &result.y, &result.x);
  return result;
}

__device__ __forceinline__ void rope(const RowInstruction& op, RowBlock block, float* x,
                                     int position) {
  const int couples = op.part_width;
  const int apart = op.pairs ? 1 : couples;
  const auto [begin, end] = own_parts(op, block);
  if (begin + warp_index() >= end) return;
  for (int couple = lane_index(); couple < couples; couple += kLanes) {
    const float2 unit = cosine_and_sine(static_cast<float>(position) * op.vector[couple]);
    const float cosine = unit.x * op.constant;
    const float sine = unit.y * op.constant;
    float* first = x + begin * op.part_stride + (op.pairs ? 2 * couple : couple);
    Team{warp_index(), warp_count()}.for_each<4>(
        end - begin,
        [&](int head) {
          return float2{first[head * op.part_stride], first[head * op.part_stride + apart]};
        },
        [&](int head, float2 old) {
          first[head * op.part_stride] = old.x * cosine - old.y * sine;
          first[head * op.part_stride + apart] = old.x * sine + old.y * cosine;
        });
  }
}

__device__ __forceinline__ void write_fp8_head(const CacheRows& cache, const float* in, int head,
                                               int slot) {
  uint32_t largest = 0;
  for (int i = lane_index(); i < cache.dim; i += kLanes)
    largest = std::max(largest, magnitude_bits(in[i]));
  const float scale = fp8_scale(__reduce_max_sync(kWholeWarp, largest));
  if (lane_index() == 0) cache.scale(head, slot) = scale;
  for (int i = lane_index(); i < cache.dim; i += kLanes) {
    cache.row(head, slot)[i] = fp8_code(in[i], 1 / scale);
  }
}

__device__ __forceinline__ void write_cache(const RowInstruction& op, RowBlock block,
                                            const float* in, const StepRow& row) {
  const CacheRows& cache = op.cache;
  if (row.slot < 0) return;
  if (op.run > 1 && ((row.position + 1) % op.run != op.delay || !row.is_in_place())) return;
  const int slot = row.slot + 1 - op.part_width;
  for_each_part(op, block, cache.dim, [&](Team team, int head) {
    const float* own = in + head * cache.dim;
    if (cache.is_fp8()) {
      if (team.member < kLanes) write_fp8_head(cache, own, head, slot);
      return;
    }
    const Staged to{.data = cache.row(head, slot), .is_float = cache.value_bytes == 4};
    team.for_each(
        fours_in(cache.dim), [&](int i) { return load_four(own, cache.dim, i); },
        [&](int i, float4 values) { store_four(to, cache.dim, i, values); });
  });
}

// For an instruction that prepares_attention().
__device__ __forceinline__ void prepare_attention(const RowInstruction& op, RowBlock block,
                                                  const StepRow* step) {
  using Kind = RowInstruction::Kind;
  const auto in = [&] { return op.in + block.row * op.in_stride; };
  const auto out = [&] { return op.out + block.row * op.out_stride; };
  switch (op.kind) {
    case Kind::kStage:
      return stage(op, block, in());
    case Kind::kRmsNorm:
      return rms_norm(op, block, in(), out());
    case Kind::kLayerNorm:
      return layer_norm(op, out());
    case Kind::kRope:
      return rope(op, block, out(), Rotation::run_start(step[block.row].position, op.run));
    default:
      return write_cache(op, block, in(), step[block.row]);
  }
}

// What an instruction reads beside activations would otherwise come from memory while the whole
// card waits for it.
__device__ __forceinline__ void prefetch_constants(const RowInstruction& op, const StepRow* step) {
  using Kind = RowInstruction::Kind;
  constexpr int kSectorValues = kSectorBytes / 4;
  if (op.kind == Kind::kRope || op.kind == Kind::kCache) prefetch(step);
  const int count = op.kind == Kind::kRmsNorm     ? op.part_stride
                    : op.kind == Kind::kLayerNorm ? op.width
                    : op.kind == Kind::kRope      ? op.part_width
                                                  : 0;
  for (int i = thread_index() * kSectorValues; i < count; i += thread_count() * kSectorValues) {
    prefetch(op.vector + i);
    if (op.bias != nullptr) prefetch(op.bias + i);
  }
}

// Waits for earlier kernels, and then calls execute() on each of the block's instructions.
template <class Execute>
__device__ __forceinline__ void run_instructions(const RowProgram& program, RowBlock block,
                                                 const Execute& execute) {
  uint32_t own = 0;  // a bit for each of the block's instructions
  for (int i = 0; i < program.count; ++i) {
    const RowInstruction& op = program.instructions[i];
    if (static_cast<unsigned>(block.index - op.first_block) >=
        static_cast<unsigned>(op.block_count))
      continue;
    own |= 1U << i;
    if (block.row == 0) prefetch_constants(op, program.step);
  }
  wait_for_earlier_kernels();
  for (; own != 0; own &= own - 1) {
    execute(program.instructions[__ffs(static_cast<int>(own)) - 1]);
    __syncthreads();
  }
}

}  // namespace tacit::cuda
