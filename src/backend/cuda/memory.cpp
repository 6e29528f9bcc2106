#include "backend/cuda/memory.h"

#include <algorithm>

#include "backend/cuda/stream.h"
#include "base/error.h"
#include "base/progress.h"

namespace tacit::cuda {

Memory::Memory(int64_t bytes, Place place) : size_(bytes) {
  if (bytes == 0) return;
  Card::enter();
  void* memory = nullptr;
  const cudaError_t result = place == Place::kDevice
                                 ? cudaMalloc(&memory, bytes)
                                 : cudaHostAlloc(&memory, bytes, cudaHostAllocMapped);
  if (result == cudaErrorMemoryAllocation && place == Place::kDevice) {
    fail("not enough GPU memory: {} more are needed, and {} are free", format_bytes(bytes),
         format_bytes(free_device_bytes()));
  }
  require(result, place == Place::kDevice ? "taking GPU memory" : "pinning memory");
  memory_ = {static_cast<std::byte*>(memory), Release{place}};
}

void Memory::Release::operator()(std::byte* memory) const {
  if (place == Place::kDevice) {
    cudaFree(memory);
  } else {
    cudaFreeHost(memory);
  }
}

std::byte* Scratch::reserve_bytes(int64_t bytes) {
  const int64_t size = sizes_.empty() ? -1 : sizes_.back().size();
  if (bytes > size) sizes_.emplace_back(std::max(bytes, size + size / 2), place_);
  return sizes_.back().data();
}

int64_t free_device_bytes() {
  Card::enter();
  size_t free = 0;
  size_t total = 0;
  require(cudaMemGetInfo(&free, &total), "asking for the GPU's free memory");
  return static_cast<int64_t>(free);
}

}  // namespace tacit::cuda
