#pragma once

#include <nccl.h>

namespace tacit::cuda {

// The functions of NCCL that the back end uses. The library is opened on first use, so that the
// program starts without it.
struct NcclLibrary {
  decltype(&ncclGetErrorString) error_string;
  decltype(&ncclGetUniqueId) unique_id;
  decltype(&ncclCommInitRank) join;
  decltype(&ncclCommAbort) leave;
  decltype(&ncclAllReduce) all_reduce;
  decltype(&ncclAllGather) all_gather;
};

// Throws an Error if the library is not installed.
const NcclLibrary& nccl_library();

}  // namespace tacit::cuda
