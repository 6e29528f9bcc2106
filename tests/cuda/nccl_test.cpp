// Needs the library, but no card.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "backend/cuda/nccl_library.h"

namespace tacit::cuda {
namespace {

TEST(Nccl, TheLibraryHasEveryFunctionThatTheBackEndCalls) {
  if (dlopen("libnccl.so.2", RTLD_LAZY) == nullptr) GTEST_SKIP() << dlerror();
  EXPECT_STREQ(nccl_library().error_string(ncclSuccess), "no error");
}

}  // namespace
}  // namespace tacit::cuda
