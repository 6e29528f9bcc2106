#pragma once

#include <array>

#include "backend/cuda/kernels/product.cuh"
#include "backend/cuda/kernels/wgmma.cuh"

// How a wide product's inputs get to shared memory. There a chunk of 8 rows is a piece of 512
// bytes, with a run for each lane. A stage is [chunks][tiles of rows] pieces.
namespace tacit::cuda {

inline constexpr int kStagePieces = 32;  // at most
inline constexpr int kStageBytes = kStagePieces * kLanes * 16;
inline constexpr int kCopyingWarps = 4;

// The pieces of a stage, in a ring of kStages.
template <int kStages, int kPieces = kStagePieces>
__device__ __forceinline__ uint4* stage_pieces(unsigned stage) {
  return shared_as<uint4>() + stage % kStages * kPieces * kLanes;
}

// Every thread of the block calls it before each stage, and after the last.
__device__ __forceinline__ void hand_over_stage() {
  __syncthreads();
}

// A thread of the copying warps, which copies its own run of some of the pieces.
template <int kStages, int kChunks, int kRowTiles, int kPieces = kStagePieces>
class StageCopier {
 public:
  // The lane's place in a piece gets the run `source` of its row's chunk.
  __device__ __forceinline__ StageCopier(const BlockRows& block, int first_chunk, int stages,
                                         int source = place_in_quad())
      : stages_(stages) {
#pragma unroll
    for (int i = 0; i < kTilesEach; ++i) {
      const int row = 8 * (warp_index() % kCopyingWarps + i * kCopyingWarps) + quad_index();
      runs_[i] =
          reinterpret_cast<const uint4*>(block.input<uint16_t>(row)) + 4 * first_chunk + source;
    }
  }

  // Stages must be started in order. Each makes a group of copies, even past the last.
  __device__ __forceinline__ void start(int stage) {
    if (stage < stages_) {
#pragma unroll
      for (int i = 0; i < kRunsEach; ++i) {
        start_copy(own_run(stage, i), runs_[i % kTilesEach] + i / kTilesEach * 4, true);
      }
#pragma unroll
      for (const uint4*& run : runs_) run += 4 * kChunks;
    }
    commit_copies();
  }

  // wgmma takes a chunk's columns in order, but a lane has the weights of eight adjacent ones. So
  // the inputs move to where those are taken to be.
  static __device__ __forceinline__ void rearrange(int stage) {
    constexpr int kBatch = 4;
#pragma unroll
    for (int first = 0; first < kRunsEach; first += kBatch) {
      std::array<uint4, kBatch> runs;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) runs[i] = *own_run(stage, first + i);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) store_matrices(own_run(stage, first + i), runs[i]);
    }
    publish_to_wgmma();
  }

 private:
  static constexpr int kThreads = kCopyingWarps * kLanes;
  static constexpr int kTilesEach = kRowTiles / kCopyingWarps;
  static constexpr int kRunsEach = kTilesEach * kChunks;

  static __device__ __forceinline__ uint4* own_run(int stage, int index) {
    return stage_pieces<kStages, kPieces>(stage) + threadIdx.x % kThreads + index * kThreads;
  }

  std::array<const uint4*, kTilesEach> runs_;  // the next in each of its rows
  int stages_;
};

}  // namespace tacit::cuda
