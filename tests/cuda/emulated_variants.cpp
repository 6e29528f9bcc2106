// Runs the op tests on the CUDA back end, over the emulator.

#include <cstdlib>

#include "backend/cuda/create.h"
#include "backend/harness.h"
#include "cuda/emulator/emulator.h"

namespace tacit::test {

std::unique_ptr<Backend> create_tested_backend(const BackendOptions& options) {
  for (const emulator::Card& card : {emulator::kSm80, emulator::kSm90, emulator::kSm120}) {
    if (options.isa != card.architecture) continue;
    emulator::use_card(card);
    BackendOptions on_card = options;
    on_card.isa.clear();
    return cuda::create_backend(on_card);
  }
  return create_backend(options);
}

std::optional<std::string> why_untestable() {
  return std::nullopt;
}

namespace {

// TACIT_EMULATED_CARD chooses another card than the one with the least shared memory.
std::vector<Variant> all_variants() {
  const char* chosen = std::getenv("TACIT_EMULATED_CARD");
  const std::string card = chosen == nullptr ? "sm_120" : chosen;
  return {{card, Precision::kAuto, kBf16WeightError}, {card, Precision::kFloat32}};
}

INSTANTIATE_TEST_SUITE_P(Cuda, OpTest, ::testing::ValuesIn(all_variants()), variant_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CpuOpTest);

}  // namespace
}  // namespace tacit::test
