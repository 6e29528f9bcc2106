#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>

namespace tacit::cuda {

// The part of NCCL 2's interface that the back end uses. It is declared here and opened on first
// use, so that the program builds and starts without NCCL.
struct NcclLibrary {
  enum class Result { kSuccess = 0, kInvalidArgument = 4, kRemoteError = 6 };
  enum class Type { kFloat32 = 7, kFloat64 = 8, kBf16 = 9 };
  enum class Reduction { kSum = 0 };
  struct Comm;
  struct Id {
    std::array<char, 128> bytes;
  };

  Result (*version)(int* code);  // 22809 is 2.28.9
  const char* (*error_string)(Result result);
  Result (*unique_id)(Id* id);
  Result (*join)(Comm** comm, int ranks, Id id, int rank);
  Result (*leave)(Comm* comm);
  Result (*late_error)(Comm* comm, Result* error);
  Result (*all_reduce)(const void* from, void* to, size_t count, Type type, Reduction reduction,
                       Comm* comm, cudaStream_t stream);
  Result (*all_gather)(const void* from, void* to, size_t count, Type type, Comm* comm,
                       cudaStream_t stream);
  Result (*reduce_scatter)(const void* from, void* to, size_t count_each, Type type,
                           Reduction reduction, Comm* comm, cudaStream_t stream);
  Result (*begin_group)();
  Result (*end_group)();
  Result (*send)(const void* from, size_t count, Type type, int peer, Comm* comm,
                 cudaStream_t stream);
  Result (*receive)(void* to, size_t count, Type type, int peer, Comm* comm, cudaStream_t stream);
};

// Throws an Error if the library is not installed.
const NcclLibrary& nccl_library();

}  // namespace tacit::cuda
