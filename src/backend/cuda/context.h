#pragma once

#include <utility>

#include "backend/create.h"
#include "backend/cuda/lookahead.h"
#include "backend/cuda/row_queue.h"
#include "base/arithmetic.h"

namespace tacit::cuda {

// What all the ops of a back end share.
class Context {
  Stream stream_{Card::current()};

 public:
  Context(const BackendOptions& options, Lookahead::Launch launch_held)
      : float32(options.precision == Precision::kFloat32),
        deterministic(options.deterministic),
        lookahead(std::move(launch_held)) {}

  // Launches all that has been held back.
  void flush() {
    lookahead.flush();
    row_queue.flush();
  }

  // For enqueueing anything but row instructions, which it launches first.
  Stream& stream() {
    flush();
    return stream_;
  }

  const Card& card() const { return stream_.card(); }

  // Room for [rows][heads][values], in the precision of the back end.
  Staged reserve(Scratch& scratch, int64_t rows, int64_t heads, int64_t values) const {
    return {scratch.reserve<std::byte>(rows * heads * values * (float32 ? 4 : 2)), heads * values,
            static_cast<int32_t>(values), float32};
  }

  // The values that a product reads of an input of `width`.
  int64_t padded_input(int64_t width) const {
    return round_up(width, float32 ? kRunValues : kInputMultiple);
  }

  const bool float32;
  const bool deterministic;
  StepBuffer step{stream_};
  WeightsAhead weights_ahead;
  RowQueue row_queue{stream_, step, weights_ahead};
  Lookahead lookahead;
};

// Rows as they are, for a kernel that reads or writes float32.
inline Staged as_staged(Rows rows, int64_t heads = 1) {
  return {rows.data, rows.stride, static_cast<int32_t>(rows.width / heads), true};
}

}  // namespace tacit::cuda
