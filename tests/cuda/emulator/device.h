#pragma once

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>

#include "cuda/emulator/types.h"

// What a thread of a kernel can ask of the emulator. A misuse aborts the program, naming the
// kernel, the block and the thread.
namespace tacit::emulator {

inline constexpr int kWarpLanes = 32;

// Where in a kernel a call is made.
using Site = std::source_location;

// What a lane brings to a warp collective, and what it takes away.
struct Lane {
  bool exited = false;
  uint64_t value = 0;
  uint32_t source = 0;  // the lane that a shuffle reads
  const std::byte* address = nullptr;
  uint4 a{};
  uint2 b{};

  uint64_t result = 0;
  uint4 matrices{};
  float4 sums{};
};

// Computes every lane's result, once all have arrived.
using Collective = void (*)(std::span<Lane, kWarpLanes> lanes);

void synchronize(std::span<Lane, kWarpLanes> lanes);
void shuffle(std::span<Lane, kWarpLanes> lanes);
void ballot(std::span<Lane, kWarpLanes> lanes);
void reduce_add(std::span<Lane, kWarpLanes> lanes);
void reduce_min(std::span<Lane, kWarpLanes> lanes);
void reduce_max(std::span<Lane, kWarpLanes> lanes);
void load_matrices(std::span<Lane, kWarpLanes> lanes);
void load_transposed_matrices(std::span<Lane, kWarpLanes> lanes);
void store_matrices(std::span<Lane, kWarpLanes> lanes);
void multiply_tiles(std::span<Lane, kWarpLanes> lanes);
void multiply_tf32_tiles(std::span<Lane, kWarpLanes> lanes);
void multiply_int8_tiles(std::span<Lane, kWarpLanes> lanes);

// The thread that is running.
struct Running {
  uint3 thread{};
  uint3 block{};
  dim3 block_size;
  dim3 grid_size;
  uint32_t lane_index = 0;
  Lane* lane = nullptr;
  std::span<std::byte> shared;
  int64_t tile_products = 0;  // of its block so far
};

extern constinit Running running;

// Waits for the rest of the warp, which must all be making the same call.
void meet_warp(Collective collective, Site site, unsigned mask = ~0U);

// Waits for the rest of the block, and tells whether any thread's `predicate` held.
bool meet_block(bool predicate, Site site);

// Lanes that load the same address in the same instruction make one read.
void count_weight_load(const void* address, int64_t bytes);
void count_prefetch();

void start_copy(void* shared, const void* global, bool present, size_t bytes);
void commit_copies();
void wait_for_copies(int pending_groups);

// Its words land one by one, in any order.
void store_for_peer(uint4* address, uint4 value);

// Stops the thread's whole block, so that other blocks and other cards can go on.
void pause_spinning();

void allow_next_kernel();
void wait_for_earlier_kernels();

// Aborts unless these bytes are aligned, and in the block's shared memory.
void require_shared_row(const void* address, size_t bytes = 16);

[[noreturn]] void fault(const char* what);

}  // namespace tacit::emulator
