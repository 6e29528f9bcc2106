#pragma once

#include <array>

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/peer_sum.h"
#include "backend/cuda/kernels/staged.h"
#include "backend/cuda/kernels/step_row.h"
#include "backend/cuda/kernels/weights.h"

// The ops that treat each row by itself. Each takes less time than a launch, so those that come
// together run as one program.
namespace tacit::cuda {

// The weights of hyper-connections, as op::MergeStreams describes them.
struct StreamMixes {
  float* data = nullptr;  // optional
  int32_t stride = 0;
  int32_t width = 0;
  int32_t streams = 0;
  int32_t rounds = 0;
  float epsilon = 0;
};

struct RowInstruction {
  enum class Kind : uint8_t {
    kCopy,       // `in` to `out`, which may be the host's
    kClear,      // zeros to `out`
    kMove,       // `out` to `staged`, and zeros to `out`
    kAdd,        // `in` plus `staged` to `out`
    kPeerSum,    // `in` plus every rank's `out` to `out`; at most one in a program
    kGather,     // a copy from each output row's source
    kStage,      // the first `part_width` values of each part of `in` to `staged`, and zeros after
    kRmsNorm,    // each part of `in` to `out`, and to `staged` if that is set
    kLayerNorm,  // `out` in place
    kRope,       // `part_width` couples in each part of `out`, with `vector` as their frequencies
    kCache,      // `in` to the `part_width` slots that end at the row's, as Entries says

    kSigmoidGate,  // `out` times that function of `in`, to `out` and to `staged` if that is set
    kSiluGate,
    kMerge,   // the streams in `in` to `out`, with `vector` as the scales of `mixes`
    kSpread,  // `in` into the streams in `out`, and zeros to `in`
  };

  // Only these can run beside a product.
  constexpr bool prepares_attention() const { return kind >= Kind::kStage && kind <= Kind::kCache; }

  Kind kind = Kind::kCopy;
  bool pairs = false;  // a couple is two neighbours
  int32_t width = 0;
  const float* in = nullptr;
  int64_t in_stride = 0;
  float* out = nullptr;
  int64_t out_stride = 0;

  int32_t part_stride = 0;  // a row is parts, such as heads, this far apart
  int32_t parts = 1;
  int32_t part_width = 0;
  int32_t padded_width = 0;  // of a staged part
  float constant = 0;        // a norm's epsilon, or a rotation's magnitude
  int32_t run = 1;           // as in Rotation, or the ratio of Entries
  int32_t delay = 0;         // of Entries
  const float* vector = nullptr;
  const float* bias = nullptr;
  Staged staged;
  CacheRows cache;
  StreamMixes mixes;

  // Which of a row's blocks run it. The first has `first_part` and those after it, which may begin
  // with parts of other instructions, below 0.
  int32_t first_block = 0;
  int32_t block_count = 1;
  int32_t first_part = 0;
  int32_t parts_per_block = 0;
};

struct RowProgram {
  static constexpr int kMostInstructions = 12;

  std::array<RowInstruction, kMostInstructions> instructions;
  int32_t count = 0;
  const StepRow* step = nullptr;
  PeerSum peers;
};

// A program that has been shared out among blocks.
struct RowBlocks {
  RowProgram program;
  int32_t rows = 0;
  int32_t blocks_per_row = 0;
  int32_t threads = 0;
};

// Of a block that has an instruction of `width` to itself.
int row_threads(int width);

void run_row_program(Stream& stream, const RowBlocks& job);

struct Lookup {
  Weights table;            // in kStored form
  int32_t first_token = 0;  // of the table; tokens outside it give zeros
  const StepRow* step = nullptr;
  const int32_t* drawn = nullptr;
  float* out = nullptr;
  int64_t out_stride = 0;
};

void look_up_tokens(Stream& stream, const Lookup& lookup, int64_t rows);

}  // namespace tacit::cuda
