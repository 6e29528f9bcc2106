#pragma once

#include "backend/cuda/kernels/forms.cuh"

// A tile of 256 columns as bit fields, of which each run has one of every kind. A kind is stored so
// that a warp loads it straight into registers, where each run's field is at a fixed place.
namespace tacit::cuda {

inline constexpr int kTileRuns = 16;  // of a lane

// kSharers neighbouring lanes have the same fields: 2 for one of each 16 columns, and 4 for one of
// each chunk. With fewer kRuns, adjacent chunks share theirs: with 2, there is one for each row.
template <int kBits, int kSharers = 1, int kRuns = kTileRuns>
struct RunField {
  static constexpr int kOwners = kLanes / kSharers;
  static constexpr int kBytes = kOwners * kRuns * kBits / 8;
  static constexpr int kWords = std::max(kRuns * kBits / 32, 1);
  static constexpr int kChunksEach = kTileRuns / kRuns;

  __device__ __forceinline__ void load(const std::byte* from) {
    const int owner = lane_index() / kSharers;
    if constexpr (kWords >= 4) {
#pragma unroll
      for (int word = 0; word < kWords; word += 4) {
        const uint4 four =
            load_weights(reinterpret_cast<const uint4*>(from) + word / 4 * kOwners + owner);
#pragma unroll
        for (int i = 0; i < 4; ++i) words[word + i] = word_of(four, i);
      }
    } else {
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        words[word] = load_weights(reinterpret_cast<const uint32_t*>(from) + word * kOwners +
                                   (kBits == 1 ? owner / 2 : owner));
      }
    }
  }

  __device__ __forceinline__ uint32_t at(int run) const {
    const int index = run / 2 / kChunksEach * 2 + run % 2;
    const int bit = index * kBits + (kBits == 1 ? lane_index() / kSharers % 2 * 16 : 0);
    return words[kWords > 1 ? bit / 32 : 0] >> bit % 32 & (~0U >> (32 - kBits));
  }

  // `field_at` is given a run.
  template <class FieldAt>
  static __device__ void store(std::byte* to, const FieldAt& field_at) {
    const int owner = lane_index() / kSharers;
    if (lane_index() % kSharers != 0) return;
#pragma unroll 1
    for (int word = 0; word < kWords; ++word) {
      constexpr int kEach = kRuns / kWords;
      uint32_t bits = 0;
#pragma unroll 1
      for (int i = 0; i < kEach; ++i) {
        const int field = word * kEach + i;
        bits |= field_at(field / 2 * 2 * kChunksEach + field % 2) << (i * kBits);
      }
      if constexpr (kBits == 1) {
        reinterpret_cast<uint16_t*>(to)[owner] = static_cast<uint16_t>(bits);
      } else {
        const int index =
            kWords >= 4 ? (word / 4 * kOwners + owner) * 4 + word % 4 : word * kOwners + owner;
        reinterpret_cast<uint32_t*>(to)[index] = bits;
      }
    }
  }

  std::array<uint32_t, kWords> words;
};

// An F16 for each row.
using RowUnit = RunField<16, 4, 2>;

// The kinds of a tile, one after another. A run's fields are a list in the same order.
template <class First, class... Rest>
struct RunFields {
  static constexpr int kBytes = (First::kBytes + ... + Rest::kBytes);
  using List = std::array<uint32_t, 1 + sizeof...(Rest)>;

  __device__ __forceinline__ void load(const std::byte* from) {
    first.load(from);
    if constexpr (sizeof...(Rest) > 0) rest.load(from + First::kBytes);
  }

  template <int kIndex = 0, class Whole>
  __device__ __forceinline__ void read(int run, Whole& list) const {
    list[kIndex] = first.at(run);
    if constexpr (sizeof...(Rest) > 0) rest.template read<kIndex + 1>(run, list);
  }

  template <int kIndex = 0, class ListAt>
  static __device__ void store(std::byte* to, const ListAt& list_at) {
    First::store(to, [&](int run) { return list_at(run)[kIndex]; });
    if constexpr (sizeof...(Rest) > 0)
      RunFields<Rest...>::template store<kIndex + 1>(to + First::kBytes, list_at);
  }

  template <class... Kinds>
  struct Tail {};
  template <class Next, class... Kinds>
  struct Tail<Next, Kinds...> : RunFields<Next, Kinds...> {};

  First first;
  Tail<Rest...> rest;
};

}  // namespace tacit::cuda
