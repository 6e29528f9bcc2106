#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

// The instructions that the kernels spell in PTX, but for those of wgmma.cuh. A "pair" is two BF16
// values in 32 bits, the first in the low half.
namespace tacit::cuda {

// The block's dynamic shared memory, aligned to 16 bytes. Kernels use no other.
__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

// From sm_90 on, a kernel may start once every block of the one before has allowed it. Until it has
// waited, it may read only what no kernel of a step writes, and may write nothing. At least one
// block must wait, so that a kernel never ends before those before it.
__device__ __forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Packed weights are read once, so they leave the L1 cache to the activations. With .nc,
// ptxas would put the loads off past barriers and waits, until just before their use.
__device__ __forceinline__ uint4 load_weights(const uint4* address) {
  uint4 value;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(address));
  return value;
}

__device__ __forceinline__ uint32_t load_weights(const uint32_t* address) {
  uint32_t value = 0;
  asm volatile("ld.global.L1::no_allocate.u32 %0, [%1];" : "=r"(value) : "l"(address));
  return value;
}

// Starts fetching the line that holds `address` into the L2 cache.
__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Adds to four aligned values without waiting for them. Subnormals count as zero.
__device__ __forceinline__ void add_in_memory(float4* address, float4 values) {
#if __CUDA_ARCH__ >= 900
  atomicAdd(address, values);
#else
  atomicAdd(&address->x, values.x);
  atomicAdd(&address->y, values.y);
  atomicAdd(&address->z, values.z);
  atomicAdd(&address->w, values.w);
#endif
}

// For memory that another card writes, or reads, while the kernel runs.
__device__ __forceinline__ uint4 load_from_peer(const uint4* address) {
  uint4 value;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(address)
               : "memory");
  return value;
}

__device__ __forceinline__ void store_for_peer(uint4* address, uint4 value) {
  asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(value.x),
               "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}

// Between two looks at such memory.
__device__ __forceinline__ void pause_spinning() {
  asm volatile("nanosleep.u32 20;");
}

__device__ __forceinline__ uint64_t read_nanoseconds() {
  uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Starts copying 16 aligned bytes to shared memory, or zeros, reading nothing, if not `present`.
__device__ __forceinline__ void start_copy(void* shared, const void* global, bool present) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(global),
               "r"(present ? 16 : 0)
               : "memory");
}

// The same for 4 bytes.
__device__ __forceinline__ void start_word_copy(void* shared, const void* global, bool present) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(global),
               "r"(present ? 4 : 0)
               : "memory");
}

// Makes a group of the copies that this thread has started since the last call.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's latest kPending groups.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// ldmatrix: loads four 8 x 8 matrices of 16-bit values. Lane 8m + r names row r of matrix m. Of
// each matrix, lane 4g + t receives columns 2t and 2t + 1 of row g.
__device__ __forceinline__ uint4 load_matrices(const void* shared_row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared_row));
  uint4 value;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "r"(address)
               : "memory");
  return value;
}

// The same, but lane 4g + t receives rows 2t and 2t + 1 of column g.
__device__ __forceinline__ uint4 load_transposed_matrices(const void* shared_row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared_row));
  uint4 value;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "r"(address)
               : "memory");
  return value;
}

// mma.m16n8k16: sums[16][8] += a[16][16] * b[16][8], over a warp. Lane 4g + t holds
//   a: the pairs at [g][2t], [g + 8][2t], [g][2t + 8] and [g + 8][2t + 8], each along its row
//   b: the pairs at [2t][g] and [2t + 8][g], each down its column
//   sums: [g][2t], [g][2t + 1], [g + 8][2t] and [g + 8][2t + 1]
__device__ __forceinline__ void multiply_tiles(float4& sums, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// mma.m16n8k8 in TF32, which ignores the low 13 bits of each float32. The layouts are those above,
// with one value in place of each pair.
__device__ __forceinline__ void multiply_tf32_tiles(float4& sums, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// mma.m16n8k32 on signed bytes: a[16][32] * b[32][8], plus `start` in every sum. The layouts are
// those above, with four bytes in place of each pair.
__device__ __forceinline__ uint4 multiply_int8_tiles(uint4 a, uint2 b, uint32_t start) {
  uint4 sums;
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%10, %10, %10, %10};"
      : "=r"(sums.x), "=r"(sums.y), "=r"(sums.z), "=r"(sums.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(start));
  return sums;
}

// Rounds to nearest, ties to even.
__device__ __forceinline__ uint32_t make_pair(float first, float second) {
  uint32_t pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// a * b + c for each half, rounded once. Subnormals are kept.
__device__ __forceinline__ uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result = 0;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// Each half of `a` times the first of `both`, plus the second. It takes one instruction.
__device__ __forceinline__ uint32_t scale_and_offset_pair(uint32_t a, uint32_t both) {
  uint32_t result = 0;
  asm("{ .reg .b16 first, second; .reg .b32 scale, offset;"
      "  mov.b32 {first, second}, %2; mov.b32 scale, {first, first};"
      "  mov.b32 offset, {second, second}; fma.rn.bf16x2 %0, %1, scale, offset; }"
      : "=r"(result)
      : "r"(a), "r"(both));
  return result;
}

// (bits & mask) | set, in one instruction even where both are constants.
__device__ __forceinline__ uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));
  return result;
}

// Bytes kFirst and kFirst + 1, each extended to 16 bits with its sign.
template <uint32_t kFirst>
__device__ __forceinline__ uint32_t signed_bytes(uint32_t bytes) {
  uint32_t result = 0;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(result) : "r"(bytes), "n"(0x9180 + 0x1111 * kFirst));
  return result;
}

// The F16 value in the low half of `bits`.
__device__ __forceinline__ float low_f16(uint32_t bits) {
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

}  // namespace tacit::cuda
