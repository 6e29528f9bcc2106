#pragma once

#include <array>

#include "backend/cuda/kernels/weights.h"
#include "backend/cuda/memory.h"
#include "base/thread_team.h"

namespace tacit::cuda {

// Brings weights to the card in pieces. All threads read one piece into pinned memory while the one
// before it crosses the bus. They cross in a stream of their own, beside whatever the card
// computes.
class Uploader {
 public:
  static constexpr int64_t kPieceBytes = 64 << 20;
  static constexpr int64_t kPieces = 2;  // in pinned memory, and as many on the card

  // Writes stored rows, counted from the first matrix to be uploaded. Any thread may be in it.
  using Reader = FunctionRef<void(Range rows, std::byte* out)>;

  // No upload will be of more than `most_bytes`.
  Uploader(int threads, int64_t most_bytes);

  // Fills `matrices` matrices of `to`, and tells `done` of each piece's bytes. It returns once the
  // last piece has been enqueued.
  void upload(Stream& stream, const Weights& to, int64_t matrices, Reader read,
              FunctionRef<void(int64_t)> done);

 private:
  struct Staging {
    Memory pinned;
    Memory on_card;
    Event copied{Event::Wait::kSleeping};
    Event packed;
  };

  void upload_piece(Stream& stream, const Weights& to, int64_t matrices, int64_t first_row,
                    Reader read);

  ThreadTeam team_;
  int64_t piece_bytes_;
  std::array<Staging, kPieces> staging_;
  size_t pieces_ = 0;
  Stream copies_{Card::current()};
};

}  // namespace tacit::cuda
