#include "backend/cuda/row_launch.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "backend/cuda/kernels/residual_norm.h"
#include "base/arithmetic.h"

namespace tacit::cuda {
namespace {

using Instructions = std::vector<RowInstruction*>;

Staged float_rows(const float* data, int64_t stride) {
  return {const_cast<float*>(data), stride, 0, true};
}

// The commonest program has a kernel of its own.
std::optional<ResidualNorm> as_residual_norm(const RowProgram& program, int64_t rows,
                                             const WeightsAhead& ahead) {
  using enum RowInstruction::Kind;
  std::span left = std::span(program.instructions).first(program.count);
  const auto take = [&](RowInstruction::Kind kind) -> const RowInstruction* {
    if (left.empty() || left.front().kind != kind) return nullptr;
    return &std::exchange(left, left.subspan(1)).front();
  };
  const RowInstruction* sum = take(left.front().kind == kAdd ? kAdd : kPeerSum);
  const RowInstruction* norm = take(kRmsNorm);
  const RowInstruction* move = take(kMove);
  if (norm == nullptr || !left.empty() || norm->parts > 1 || norm->width % kInputMultiple != 0 ||
      norm->width < ResidualNorm::kLeastWidth || norm->width > ResidualNorm::kMostWidth) {
    return std::nullopt;
  }
  for (const RowInstruction* other : {sum, move}) {
    if (other != nullptr && (other->out != norm->in || other->out_stride != norm->in_stride ||
                             other->width != norm->width || norm->out == norm->in)) {
      return std::nullopt;
    }
  }
  const ResidualNorm job{.rows = static_cast<int32_t>(rows),
                         .width = norm->width,
                         .residual = float_rows(norm->in, norm->in_stride),
                         .base = sum != nullptr ? float_rows(sum->in, sum->in_stride) : Staged{},
                         .added = sum != nullptr ? sum->staged : Staged{},
                         .peers = program.peers,
                         .fetched = ahead.after(norm->vector),
                         .weight = norm->vector,
                         .epsilon = norm->constant,
                         .out = float_rows(norm->out, norm->out_stride),
                         .staged = norm->staged,
                         .moved = move != nullptr ? move->staged : Staged{}};
  const std::array all{
      job.residual, job.base, job.added, job.out, job.staged, job.moved, float_rows(job.weight, 0)};
  return std::ranges::all_of(all, &Staged::has_aligned_fours) ? std::optional(job) : std::nullopt;
}

// Whether it reads and writes nothing of its input's rows but each of several heads by itself.
bool works_by_head(const RowInstruction& op) {
  using enum RowInstruction::Kind;
  return op.parts > 1 && (op.kind == kRope || op.kind == kCache || op.kind == kStage ||
                          (op.kind == kRmsNorm && op.in == op.out));
}

// Numbers the heads of a chain whose instructions all take the same heads of one row apart, and
// returns how many there are. Otherwise it returns 0.
int number_heads(const Instructions& chain) {
  const RowInstruction& lowest = **std::ranges::min_element(chain, {}, &RowInstruction::in);
  const auto fits = [&](const RowInstruction* op) {
    if (!works_by_head(*op) || op->part_stride != lowest.part_stride ||
        op->in_stride != lowest.in_stride || op->in - lowest.in >= lowest.in_stride) {
      return false;
    }
    const int64_t taken =
        op->kind == RowInstruction::Kind::kStage ? op->part_width : op->part_stride;
    return (op->in - lowest.in) % op->part_stride + taken <= op->part_stride;
  };
  if (!std::ranges::all_of(chain, fits)) return 0;
  int heads = 0;
  for (RowInstruction* op : chain) {
    op->first_part = -static_cast<int32_t>((op->in - lowest.in) / op->part_stride);
    heads = std::max(heads, op->parts - op->first_part);
  }
  return heads;
}

}  // namespace

// One multiprocessor takes microseconds to issue the instructions of 32 warps, so heads are spread
// over small blocks. With many rows the card is full anyway, and a warp takes several.
RowBlocks share_out_rows(const Card& card, RowProgram program, std::span<const int> chains,
                         int64_t rows, int least_threads) {
  constexpr int kWarpThreads = 32;
  std::vector<std::pair<Instructions, int>> chains_and_heads;
  int threads = least_threads;
  for (int last = 0; last < program.count; ++last) {
    if (chains[last] != last) continue;
    Instructions chain;
    for (int i = 0; i <= last; ++i) {
      if (chains[i] == last) chain.push_back(&program.instructions[i]);
    }
    const int heads = number_heads(chain);
    if (heads == 0) {
      for (const RowInstruction* op : chain) threads = std::max(threads, row_threads(op->width));
    }
    chains_and_heads.emplace_back(std::move(chain), heads);
  }

  const int heads_per_block = threads / kWarpThreads * (rows > card.multiprocessors ? 4 : 1);
  int blocks = 0;
  for (const auto& [chain, heads] : chains_and_heads) {
    const int count = std::max(static_cast<int>(divide_up(heads, heads_per_block)), 1);
    for (RowInstruction* op : chain) {
      op->first_block = blocks;
      op->block_count = count;
      op->parts_per_block = heads > 0 ? heads_per_block : op->parts;
    }
    blocks += count;
  }
  return {program, static_cast<int32_t>(rows), blocks, threads};
}

void launch_rows(Stream& stream, const RowProgram& program, std::span<const int> chains,
                 int64_t rows, const WeightsAhead& ahead) {
  constexpr int kLeastThreads = 128;
  if (const auto job = as_residual_norm(program, rows, ahead)) return norm_residual(stream, *job);
  run_row_program(stream, share_out_rows(stream.card(), program, chains, rows, kLeastThreads));
}

}  // namespace tacit::cuda
