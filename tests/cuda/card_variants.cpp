// Runs the op tests on the CUDA back end, on a real card.

#include <cstdlib>

#include "backend/cuda/create.h"
#include "backend/harness.h"

namespace tacit::test {

std::unique_ptr<Backend> create_tested_backend(const BackendOptions& options) {
  if (options.isa != "card") return create_backend(options);
  BackendOptions on_card = options;
  on_card.isa.clear();
  return cuda::create_backend(on_card);
}

// With TACIT_REQUIRE_GPU set, a missing card fails the tests where it would skip them.
std::optional<std::string> why_untestable() {
  if (std::getenv("TACIT_REQUIRE_GPU") != nullptr) return std::nullopt;
  return cuda::why_unavailable();
}

namespace {

INSTANTIATE_TEST_SUITE_P(Cuda, OpTest,
                         ::testing::Values(Variant{"card", Precision::kAuto, kBf16WeightError},
                                           Variant{"card", Precision::kFloat32}),
                         variant_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CpuOpTest);

}  // namespace
}  // namespace tacit::test
