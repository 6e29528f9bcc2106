// Needs the library, but no card.

#include <gtest/gtest.h>

#include "backend/cuda/nccl_library.h"

namespace tacit::cuda {
namespace {

TEST(Nccl, TheLibraryHasEveryFunctionThatTheBackEndCalls) {
  EXPECT_STREQ(nccl_library().error_string(ncclSuccess), "no error");
}

}  // namespace
}  // namespace tacit::cuda
