#include "fuzz/targets.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"

namespace tacit::test {
namespace {

class FuzzTargets : public ::testing::TestWithParam<const char*> {};

// A seed that is refused would leave the fuzzer at the reader's door.
TEST_P(FuzzTargets, AcceptTheirSeeds) {
  const FuzzTarget& target = fuzz_target(GetParam());
  for (const std::string& seed : target.seeds()) EXPECT_NO_THROW(target.read(seed)) << seed;
}

TEST_P(FuzzTargets, AcceptOrRefuseDamagedSeeds) {
  const FuzzTarget& target = fuzz_target(GetParam());
  std::mt19937 random(1);
  for (const std::string& seed : target.seeds()) {
    int refusals = 0;
    for (int round = 0; round < 100; ++round) {
      std::string input = seed;
      input[random() % input.size()] = input[random() % input.size()];
      try {
        target.read(input);
      } catch (const Error&) {
        ++refusals;
      }
    }
    EXPECT_EQ(refusals > 0, target.refuses);
  }
}

INSTANTIATE_TEST_SUITE_P(, FuzzTargets,
                         ::testing::Values("gguf", "safetensors", "tokenizer", "request", "jinja",
                                           "reply"),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace tacit::test
