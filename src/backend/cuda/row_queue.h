#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "backend/cuda/kernels/row_program.h"
#include "backend/cuda/step_buffer.h"
#include "backend/cuda/weights_ahead.h"
#include "backend/op_arguments.h"

namespace tacit::cuda {

// Memory that an instruction uses, row by row.
struct Footprint {
  static Footprint of(Rows rows);
  static Footprint of(const Staged& staged, int64_t rows);

  bool overlaps(const Footprint& other) const { return begin < other.end && other.begin < end; }

  uintptr_t begin = 0;
  uintptr_t end = 0;
  uintptr_t stride = 0;  // 0 if a row may use any of it
};

// Holds row instructions back until other work follows, and then launches them as one program.
// Those that share no memory run side by side.
class RowQueue {
 public:
  RowQueue(Stream& stream, const StepBuffer& step, const WeightsAhead& ahead)
      : stream_(stream), step_(step), ahead_(ahead) {}

  void add(RowInstruction instruction, int64_t rows, std::initializer_list<Footprint> reads,
           std::initializer_list<Footprint> writes);

  // For the kPeerSum that is added next. Launches any earlier one.
  void set_peers(const PeerSum& peers);

  // Hands over the instructions, if they can run in blocks of `threads` beside a product that reads
  // the first `width` values of each of the `heads` of `in`, and writes nothing that they use.
  RowBlocks take_beside(Rows in, int64_t heads, int64_t width, int threads);

  void flush();

 private:
  struct Use {
    Footprint footprint;
    bool writes;
    int instruction;
  };

  RowProgram take();

  // Calls body(earlier, footprint) wherever the order of two uses matters.
  template <class Body>
  void for_each_conflict(std::initializer_list<Footprint> reads,
                         std::initializer_list<Footprint> writes, const Body& body) const;

  Stream& stream_;
  const StepBuffer& step_;
  const WeightsAhead& ahead_;
  RowProgram program_;
  std::array<int, RowProgram::kMostInstructions> chains_{};  // the last instruction of each one's
  int64_t rows_ = 0;
  std::vector<Use> uses_;
};

}  // namespace tacit::cuda
