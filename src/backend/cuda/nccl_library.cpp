#include "backend/cuda/nccl_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace tacit::cuda {
namespace {

constexpr const char* kFile = "libnccl.so.2";

template <class Function>
void find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) fail("{} lacks {}", kFile, name);
}

NcclLibrary open_library() {
  void* library = dlopen(kFile, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(
        "several GPUs need NCCL ({}); install libnccl2, add its folder to LD_LIBRARY_PATH, or use "
        "--device cpu",
        dlerror());
  }
  NcclLibrary nccl{};
  find(library, "ncclGetVersion", nccl.version);
  find(library, "ncclGetErrorString", nccl.error_string);
  find(library, "ncclGetUniqueId", nccl.unique_id);
  find(library, "ncclCommInitRank", nccl.join);
  find(library, "ncclCommAbort", nccl.leave);
  find(library, "ncclCommGetAsyncError", nccl.late_error);
  find(library, "ncclAllReduce", nccl.all_reduce);
  find(library, "ncclAllGather", nccl.all_gather);
  find(library, "ncclReduceScatter", nccl.reduce_scatter);
  find(library, "ncclGroupStart", nccl.begin_group);
  find(library, "ncclGroupEnd", nccl.end_group);
  find(library, "ncclSend", nccl.send);
  find(library, "ncclRecv", nccl.receive);
  return nccl;
}

}  // namespace

const NcclLibrary& nccl_library() {
  static const NcclLibrary library = open_library();
  return library;
}

}  // namespace tacit::cuda
