// Stands for the CUDA back end in a build without the toolkit.

#include "backend/cuda/create.h"
#include "base/error.h"

namespace tacit::cuda {
namespace {

constexpr const char* kReason =
    "this build has no CUDA back end; install the CUDA toolkit and run scripts/build "
    "-DTACIT_CUDA=ON";

}  // namespace

std::optional<std::string> why_unavailable() {
  return kReason;
}

std::unique_ptr<Backend> create_backend(const BackendOptions& /*options*/) {
  fail("cannot use a GPU: {}", kReason);
}

int architecture() {
  return 0;
}

}  // namespace tacit::cuda
