// libFuzzer's entry points. TACIT_FUZZ_TARGET names the target.

#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "fuzz/targets.h"

// The seeds go into the folder that TACIT_FUZZ_CORPUS names, if it is set.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* corpus = std::getenv("TACIT_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : tacit::test::fuzz_target(TACIT_FUZZ_TARGET).seeds()) {
    std::ofstream(fmt::format("{}/seed-{}", corpus, ++number), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    tacit::test::fuzz_target(TACIT_FUZZ_TARGET).read({reinterpret_cast<const char*>(data), size});
  } catch (const tacit::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
