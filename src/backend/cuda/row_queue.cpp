#include "backend/cuda/row_queue.h"

#include <algorithm>
#include <span>

#include "backend/cuda/row_launch.h"

namespace tacit::cuda {
namespace {

// Whether each row of one overlaps only the same row of the other.
bool share_rows(const Footprint& a, const Footprint& b) {
  const uintptr_t apart = std::max(a.begin, b.begin) - std::min(a.begin, b.begin);
  const uintptr_t spanned = std::max(a.end, b.end) - std::min(a.begin, b.begin);
  const uintptr_t rows = a.stride == 0 ? 0 : (a.end - a.begin + a.stride - 1) / a.stride;
  return a.stride == b.stride && apart < a.stride && spanned <= rows * a.stride;
}

}  // namespace

Footprint Footprint::of(Rows rows) {
  const auto begin = reinterpret_cast<uintptr_t>(rows.data);
  return {begin, begin + ((rows.count - 1) * rows.stride + rows.width) * sizeof(float),
          rows.stride * sizeof(float)};
}

Footprint Footprint::of(const Staged& staged, int64_t rows) {
  if (staged.data == nullptr) return {};
  const auto address = [&](int64_t row) {
    return reinterpret_cast<uintptr_t>(staged.from_row(row).data);
  };
  return {address(0), address(rows), address(1) - address(0)};
}

template <class Body>
void RowQueue::for_each_conflict(std::initializer_list<Footprint> reads,
                                 std::initializer_list<Footprint> writes, const Body& body) const {
  for (const Use& earlier : uses_) {
    for (const Footprint& footprint : reads) {
      if (earlier.writes && earlier.footprint.overlaps(footprint)) body(earlier, footprint);
    }
    for (const Footprint& footprint : writes) {
      if (earlier.footprint.overlaps(footprint)) body(earlier, footprint);
    }
  }
}

void RowQueue::add(RowInstruction instruction, int64_t rows, std::initializer_list<Footprint> reads,
                   std::initializer_list<Footprint> writes) {
  // A block sees only its own row, so anything that crosses rows needs a launch in between.
  bool joins = rows == rows_ && program_.count < RowProgram::kMostInstructions;
  for_each_conflict(reads, writes, [&](const Use& earlier, const Footprint& footprint) {
    joins = joins && share_rows(earlier.footprint, footprint);
  });
  if (!joins) flush();

  // The instruction starts a chain, which takes in all those that it must follow.
  const int index = program_.count++;
  program_.instructions[index] = instruction;
  chains_[index] = index;
  for_each_conflict(reads, writes, [&](const Use& earlier, const Footprint& /*footprint*/) {
    const int taken = chains_[earlier.instruction];
    std::ranges::replace(std::span(chains_).first(index), taken, index);
  });
  for (const Footprint& footprint : reads) uses_.push_back({footprint, false, index});
  for (const Footprint& footprint : writes) uses_.push_back({footprint, true, index});
  rows_ = rows;
}

void RowQueue::set_peers(const PeerSum& peers) {
  const std::span queued = std::span(program_.instructions).first(program_.count);
  if (std::ranges::count(queued, RowInstruction::Kind::kPeerSum, &RowInstruction::kind) > 0)
    flush();
  program_.peers = peers;
}

RowBlocks RowQueue::take_beside(Rows in, int64_t heads, int64_t width, int threads) {
  const auto can_run_beside = [&](const Use& use) {
    const RowInstruction& op = program_.instructions[use.instruction];
    const bool rotates_the_rest = op.kind == RowInstruction::Kind::kRope && op.in == in.data &&
                                  op.in_stride == in.stride && op.part_stride == in.width / heads &&
                                  op.out - op.in >= width;
    return op.prepares_attention() &&
           (!use.writes || !use.footprint.overlaps(Footprint::of(in)) || rotates_the_rest);
  };
  if (!std::ranges::all_of(uses_, can_run_beside)) return {};
  RowBlocks blocks = share_out_rows(stream_.card(), program_, chains_, rows_, threads);
  if (blocks.threads > threads) return {};
  blocks.program.step = take().step;
  return blocks;
}

RowProgram RowQueue::take() {
  program_.step = step_.rows();
  const RowProgram program = program_;
  program_.count = 0;
  uses_.clear();
  return program;
}

void RowQueue::flush() {
  if (program_.count > 0) launch_rows(stream_, take(), chains_, rows_, ahead_);
}

}  // namespace tacit::cuda
