#pragma once

#include "backend/cuda/kernels/ptx.cuh"

// Takes the place of src/backend/cuda/kernels/wgmma.cuh. A product ends before its call returns, so
// nothing here checks the waits.
namespace tacit::cuda {

inline constexpr bool kCompilesWgmma = true;

inline void store_matrices(void* shared_row, uint4 words,
                           emulator::Site site = emulator::Site::current()) {
  emulator::Lane& lane = *emulator::running.lane;
  lane.address = static_cast<const std::byte*>(shared_row);
  lane.matrices = words;
  emulator::meet_warp(emulator::store_matrices, site);
}

inline uint32_t wgmma_address(const void* shared) {
  emulator::require_shared_row(shared);
  return (static_cast<const std::byte*>(shared) - shared_memory()) / 16;
}

inline void start_wgmma(float4* sums, uint4 a, uint32_t address) {
  const auto* words = reinterpret_cast<const uint32_t*>(shared_memory() + size_t{16} * address) +
                      emulator::running.lane_index;
  for (int tile = 0; tile < 8; ++tile, words += 128) {
    multiply_tiles(sums[tile], a, {words[0], words[32]});
  }
}

template <int kCount>
void lower_registers() {}

template <int kCount>
void raise_registers() {}

inline void publish_to_wgmma() {}
inline void begin_wgmma() {}
inline void commit_wgmma() {}

template <int kPending>
void wait_for_wgmma() {}

template <class Registers>
void pin(Registers& /*registers*/) {}

}  // namespace tacit::cuda
