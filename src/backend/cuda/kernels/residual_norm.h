#pragma once

#include "backend/cuda/kernels/peer_sum.h"
#include "backend/cuda/kernels/staged.h"
#include "backend/cuda/stream.h"

namespace tacit::cuda {

// Weights to fetch into the L2 cache, in order. The pieces left over are empty.
struct FetchedWeights {
  struct Piece {
    const std::byte* data = nullptr;
    int32_t bytes = 0;
  };

  std::array<Piece, 12> pieces;
};

// What comes between two sublayers, with each row in registers throughout: the end of a sum over
// ranks, a norm, and the start of the next sum. It gives the bits of the same row instructions.
// The width is a multiple of kInputMultiple, and every row is aligned to 16 bytes.
struct ResidualNorm {
  static constexpr int kLeastWidth = 512;
  static constexpr int kMostWidth = PeerSum::kMostWidth;

  int32_t rows = 0;
  int32_t width = 0;
  Staged residual;

  // If `base` is set, the residual becomes that plus `added`, or else plus every rank's residual.
  Staged base;
  Staged added;
  PeerSum peers;
  FetchedWeights fetched;  // by further blocks, while the rows' blocks wait for their peers

  const float* weight = nullptr;
  float epsilon = 0;
  Staged out;
  Staged staged;  // optional

  Staged moved;  // if set, it gets the residual, which is cleared
};

void norm_residual(Stream& stream, const ResidualNorm& job);

}  // namespace tacit::cuda
