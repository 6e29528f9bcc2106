#pragma once

#include <cuda_runtime.h>

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/float16.h"
#include "cuda/emulator/pairs.h"

// Takes the place of src/backend/cuda/kernels/ptx.cuh, which says what each function does.
namespace tacit::cuda {

inline std::byte* shared_memory() {
  return emulator::running.shared.data();
}

inline void allow_next_kernel() {
  emulator::allow_next_kernel();
}

inline void wait_for_earlier_kernels() {
  emulator::wait_for_earlier_kernels();
}

inline uint4 load_weights(const uint4* address) {
  emulator::count_weight_load(address, sizeof *address);
  return *address;
}

inline uint32_t load_weights(const uint32_t* address) {
  emulator::count_weight_load(address, sizeof *address);
  return *address;
}

inline void prefetch(const void* /*address*/) {
  emulator::count_prefetch();
}

inline void add_in_memory(float4* address, float4 values) {
  const float4 old = *address;
  *address = {old.x + values.x, old.y + values.y, old.z + values.z, old.w + values.w};
}

inline uint4 load_from_peer(const uint4* address) {
  const volatile uint4& words = *address;
  return {words.x, words.y, words.z, words.w};
}

using emulator::pause_spinning;
using emulator::store_for_peer;

inline uint64_t read_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void start_copy(void* shared, const void* global, bool present) {
  emulator::start_copy(shared, global, present, 16);
}

inline void start_word_copy(void* shared, const void* global, bool present) {
  emulator::start_copy(shared, global, present, 4);
}

inline void commit_copies() {
  emulator::commit_copies();
}

template <int kPending>
void wait_for_copies() {
  emulator::wait_for_copies(kPending);
}

inline uint4 load_matrices(const void* shared_row,
                           emulator::Site site = emulator::Site::current()) {
  emulator::Lane& lane = *emulator::running.lane;
  lane.address = static_cast<const std::byte*>(shared_row);
  emulator::meet_warp(emulator::load_matrices, site);
  return lane.matrices;
}

inline uint4 load_transposed_matrices(const void* shared_row,
                                      emulator::Site site = emulator::Site::current()) {
  emulator::Lane& lane = *emulator::running.lane;
  lane.address = static_cast<const std::byte*>(shared_row);
  emulator::meet_warp(emulator::load_transposed_matrices, site);
  return lane.matrices;
}

inline void multiply_by(emulator::Collective product, float4& sums, uint4 a, uint2 b,
                        emulator::Site site) {
  emulator::Lane& lane = *emulator::running.lane;
  lane.a = a;
  lane.b = b;
  lane.sums = sums;
  emulator::meet_warp(product, site);
  sums = lane.sums;
}

inline void multiply_tiles(float4& sums, uint4 a, uint2 b,
                           emulator::Site site = emulator::Site::current()) {
  multiply_by(emulator::multiply_tiles, sums, a, b, site);
}

inline void multiply_tf32_tiles(float4& sums, uint4 a, uint2 b,
                                emulator::Site site = emulator::Site::current()) {
  multiply_by(emulator::multiply_tf32_tiles, sums, a, b, site);
}

inline uint4 multiply_int8_tiles(uint4 a, uint2 b, uint32_t start,
                                 emulator::Site site = emulator::Site::current()) {
  float4 sums{};
  multiply_by(emulator::multiply_int8_tiles, sums, a, b, site);
  const auto whole = [&](float sum) { return start + static_cast<int32_t>(sum); };
  return {whole(sums.x), whole(sums.y), whole(sums.z), whole(sums.w)};
}

inline uint32_t make_pair(float first, float second) {
  return emulator::make_pair(first, second);
}

inline uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  return emulator::fma_pairs(a, b, c);
}

inline uint32_t scale_and_offset_pair(uint32_t a, uint32_t both) {
  return emulator::fma_pairs(a, (both & 0xffff) * 0x10001, (both >> 16) * 0x10001);
}

inline uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) {
  return (bits & mask) | set;
}

template <uint32_t kFirst>
uint32_t signed_bytes(uint32_t bytes) {
  const auto extended = [&](uint32_t byte) -> uint32_t {
    return static_cast<uint16_t>(static_cast<int8_t>(bytes >> 8 * byte));
  };
  return extended(kFirst) | extended(kFirst + 1) << 16;
}

inline float low_f16(uint32_t bits) {
  return f16_to_float(static_cast<uint16_t>(bits));
}

}  // namespace tacit::cuda
