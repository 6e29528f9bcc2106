#pragma once

#include "backend/cuda/kernels/ptx.cuh"

// Hopper's asynchronous matrix instructions, in PTX. Four warps, a warpgroup, issue each together.
// Only code for sm_90a has them.
namespace tacit::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kCompilesWgmma = true;
#else
inline constexpr bool kCompilesWgmma = false;
#endif

// A warpgroup changes how many registers each of its threads has.
template <int kCount>
__device__ __forceinline__ void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ __forceinline__ void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// stmatrix, the inverse of load_matrices().
__device__ __forceinline__ void store_matrices(void* shared_row, uint4 words) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared_row));
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

// Between a thread's writes to shared memory and the barrier after which wgmma reads them.
__device__ __forceinline__ void publish_to_wgmma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// After the last write of the registers that the next products use.
__device__ __forceinline__ void begin_wgmma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Of shared memory, in units of 16 bytes.
__device__ __forceinline__ uint32_t wgmma_address(const void* shared) {
  return (static_cast<uint32_t>(__cvta_generic_to_shared(shared)) & 0x3ffff) / 16;
}

// Starts eight multiply_tiles() for each warp, with the same `a`. Their b's are the same for all
// four warps, and lie 512 bytes apart from `address` on. Each is two 8 x 8 matrices of 128 bytes,
// with a row for each column of the sums.
__device__ __forceinline__ void start_wgmma(float4* sums, uint4 a, uint32_t address) {
  const uint64_t descriptor = uint64_t{512 / 16} << 32 | (address + (128 / 16 << 16));
#define TACIT_FOUR_SUMS(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
      : TACIT_FOUR_SUMS(0), TACIT_FOUR_SUMS(1), TACIT_FOUR_SUMS(2), TACIT_FOUR_SUMS(3),
        TACIT_FOUR_SUMS(4), TACIT_FOUR_SUMS(5), TACIT_FOUR_SUMS(6), TACIT_FOUR_SUMS(7)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
#undef TACIT_FOUR_SUMS
}

// Makes a group of the products that have been started since the last call.
__device__ __forceinline__ void commit_wgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest kPending groups.
template <int kPending>
__device__ __forceinline__ void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use or a write of these registers past the calls above.
__device__ __forceinline__ void pin(float4& sums) {
  asm volatile("" : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)::"memory");
}

__device__ __forceinline__ void pin(uint4& words) {
  asm volatile("" : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)::"memory");
}

}  // namespace tacit::cuda
