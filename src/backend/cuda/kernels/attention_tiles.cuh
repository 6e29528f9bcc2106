#pragma once

#include <array>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/cache.cuh"
#include "backend/cuda/kernels/window.cuh"

// How attention's keys and values get from their pages to shared memory.
namespace tacit::cuda {

inline constexpr int kAttentionWarps = 8;
inline constexpr int kAttentionThreads = kAttentionWarps * kLanes;

// In place of a slot: no key, an entry that is not cached yet, or the RecentKeys' row so many
// tokens back. That mapping is its own inverse.
inline constexpr int kNoKey = -1;
inline constexpr int kLastEntry = -2;
constexpr int recent_slot(int back) {
  return -3 - back;
}

// The sizes that a kernel is compiled for. Narrower heads are padded with zeros.
template <int kKeys, int kValues, bool kIsLatent, bool kHasWindow = false>
struct HeadShape {
  static constexpr int kKeyDim = kKeys;
  static constexpr int kValueDim = kValues;
  static constexpr bool kLatent = kIsLatent;
  static constexpr bool kWindowed = kHasWindow;
  static constexpr int kValueStart = kLatent ? 0 : kKeyDim;  // in a row of a tile
  static constexpr int kRowDim = kLatent ? kKeyDim : kKeyDim + kValueDim;
};

// Tiles of 32 cached rows, as `Value`: uint16_t for BF16, or float. Eight threads copy each row, 16
// bytes at a time, while earlier tiles are in use. FP8 codes are widened into a further tile.
template <class HeadShape, class Value, bool kFp8>
class KeyTiles {
 public:
  static constexpr int kStages = sizeof(Value) == 2 ? 2 : 1;
  static constexpr int kRowStride = HeadShape::kRowDim + 16 / sizeof(Value);  // an odd 16 bytes
  static constexpr int kTileBytes = kAttentionTileKeys * kRowStride * sizeof(Value);
  static constexpr int kStageBytes = kFp8 ? kAttentionTileKeys * HeadShape::kRowDim : kTileBytes;
  static constexpr int kBytes = kStages * kStageBytes + (kFp8 ? kTileBytes : 0);
  static constexpr int kCopiers = kAttentionThreads / kAttentionTileKeys;

  __device__ __forceinline__ KeyTiles(const Attention& job, int step_row, int head)
      : job_(job), step_row_(step_row), head_(head) {}

  // The row of a tile that this thread helps to copy.
  static __device__ __forceinline__ int own_row() { return thread_index() / kCopiers; }

  // Starts copying the next tile, with zeros for kNoKey. Unused slots may hold NaN.
  __device__ __forceinline__ void start(int tile, int slot) {
    std::byte* row = stage(tile) + own_row() * (kStageBytes / kAttentionTileKeys);
    if (HeadShape::kWindowed && slot < kNoKey) {
      start_recent(slot, row);
    } else {
      start_part<HeadShape::kKeyDim>(job_.keys, slot, row);
    }
    if constexpr (!HeadShape::kLatent) {
      start_part<HeadShape::kValueDim>(job_.values, slot, row + HeadShape::kKeyDim * kCachedBytes);
    }
    if constexpr (kFp8) {
      const CacheRows& values = HeadShape::kLatent ? job_.keys : job_.values;
      scales_.back() =
          slot < 0 ? float2{} : float2{job_.keys.scale(head_, slot), values.scale(head_, slot)};
    }
    commit_copies();
  }

  // For the lack of another tile to start.
  __device__ __forceinline__ void start_nothing() { commit_copies(); }

  // Call between two starts.
  __device__ __forceinline__ void advance() { scales_.front() = scales_.back(); }

  // Widens the oldest tile's codes into registers, which frees its stage for the next start.
  __device__ __forceinline__ void widen_early(int tile) {
    wait_for_copies<kStages - 1>();
#pragma unroll
    for (int piece = 0; piece < kCodePieces; ++piece) {
      // Without a branch, the compiler can mix these instructions in with others.
      const bool present = piece_offset(piece) < HeadShape::kRowDim;
      early_[piece] = widen(tile, piece_offset(present ? piece : 0));
    }
  }

  // Waits for the oldest tile. It is the block's to read until the next start.
  template <bool kWasWidened>
  __device__ __forceinline__ const Value* finish(int tile) const {
    if constexpr (!kWasWidened) wait_for_copies<kStages - 1>();
    if constexpr (kFp8) {
      Value* to = reinterpret_cast<Value*>(widened()) + own_row() * kRowStride;
      for_each_piece<HeadShape::kRowDim>([&](int piece) {
        const int offset = piece_offset(piece);
        const WidePiece runs = kWasWidened ? early_[piece] : widen(tile, offset);
        store_run(to + offset, runs[0]);
        store_run(to + offset + kRunValues, runs[1]);
      });
    }
    __syncthreads();
    return reinterpret_cast<const Value*>(kFp8 ? widened() : stage(tile));
  }

 private:
  using WidePiece = std::array<uint4, 2>;  // 16 values in BF16

  static constexpr int kCachedBytes = kFp8 ? 1 : sizeof(Value);
  static constexpr int kCodePieces = (HeadShape::kRowDim / 16 + kCopiers - 1) / kCopiers;

  static __device__ __forceinline__ std::byte* stage(int tile) {
    return shared_memory() + tile % kStages * kStageBytes;
  }

  static __device__ __forceinline__ std::byte* widened() {
    return shared_memory() + kStages * kStageBytes;
  }

  // In bytes from the start of its row, for one of this thread's 16-byte pieces.
  static __device__ __forceinline__ int piece_offset(int piece) {
    return 16 * (piece * kCopiers + thread_index() % kCopiers);
  }

  // Calls body(piece) for those that lie in kCount bytes.
  template <int kCount, class Body>
  static __device__ __forceinline__ void for_each_piece(const Body& body) {
#pragma unroll
    for (int piece = 0; piece * 16 * kCopiers < kCount; ++piece) {
      if ((piece + 1) * 16 * kCopiers <= kCount || piece_offset(piece) < kCount) body(piece);
    }
  }

  template <int kDim>
  __device__ __forceinline__ void start_part(const CacheRows& cache, int slot,
                                             std::byte* to) const {
    start_row<kDim>(cache.row(head_, std::max(slot, 0)), slot < 0 ? 0 : cache.row_bytes(), to);
  }

  // Rows that are not whole pieces are not aligned either, and go byte by byte.
  template <int kDim>
  static __device__ __forceinline__ void start_row(const std::byte* from, int bytes,
                                                   std::byte* to) {
    if (bytes % 16 == 0) {
      return for_each_piece<kDim * kCachedBytes>([&](int piece) {
        const int offset = piece_offset(piece);
        start_copy(to + offset, from + offset, offset < bytes);
      });
    }
#pragma unroll 1
    for (int piece = thread_index() % kCopiers * 16; piece < kDim * kCachedBytes;
         piece += 16 * kCopiers) {
#pragma unroll 1
      for (int i = piece; i < piece + 16; ++i) to[i] = i < bytes ? from[i] : std::byte{};
    }
  }

  // A key of the step has been staged. The others are in float32, and are rounded alike here.
  __device__ __forceinline__ void start_recent(int slot, std::byte* to) const {
    const int back = recent_slot(slot);
    const RecentKeys& recent = job_.recent;
    const EarlierRows earlier(recent.rows, recent.window, recent.pool, job_.step, step_row_);
    if (slot != kLastEntry && earlier.is_in_step(back)) {
      const void* from = recent.staged.from_row(step_row_ - earlier.rows_back(back)).data;
      return start_row<HeadShape::kKeyDim>(static_cast<const std::byte*>(from),
                                           job_.keys.padded_dim() * kCachedBytes, to);
    }
    constexpr int kTogether = 4;
    const float* from = slot == kLastEntry
                            ? recent.last_entries.data + step_row_ * recent.last_entries.stride
                            : earlier.back(back);
#pragma unroll 1
    for (int first = thread_index() % kCopiers; first < HeadShape::kKeyDim / 4;
         first += kTogether * kCopiers) {
      std::array<float4, kTogether> fours;
#pragma unroll
      for (int i = 0; i < kTogether; ++i)
        fours[i] = load_four(from, job_.keys.dim, first + i * kCopiers);
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        store_four({.data = to, .is_float = sizeof(Value) == 4}, HeadShape::kKeyDim,
                   first + i * kCopiers, fours[i]);
      }
    }
  }

  // A thread widens the pieces that it copied itself.
  __device__ __forceinline__ WidePiece widen(int tile, int offset) const {
    const uint4 codes =
        *reinterpret_cast<const uint4*>(stage(tile) + own_row() * HeadShape::kRowDim + offset);
    const float scale = offset < HeadShape::kKeyDim ? scales_.front().x : scales_.front().y;
    return {widen_fp8_run(codes.x, codes.y, scale), widen_fp8_run(codes.z, codes.w, scale)};
  }

  static __device__ __forceinline__ void store_run(Value* to, uint4 pairs) {
    auto* words = reinterpret_cast<uint4*>(to);
    if constexpr (sizeof(Value) == 2) {
      words[0] = pairs;
    } else {
      words[0] = {pairs.x << 16, pairs.x & 0xffff0000, pairs.y << 16, pairs.y & 0xffff0000};
      words[1] = {pairs.z << 16, pairs.z & 0xffff0000, pairs.w << 16, pairs.w & 0xffff0000};
    }
  }

  const Attention& job_;
  int step_row_;
  int head_;
  std::array<float2, kStages> scales_{};  // of this thread's key and value, oldest tile first
  std::array<WidePiece, kCodePieces> early_{};
};

}  // namespace tacit::cuda
