// Runs the op tests on every instruction set of this processor.

#include "backend/harness.h"
#include "support/errors.h"

namespace tacit::test {

std::unique_ptr<Backend> create_tested_backend(const BackendOptions& options) {
  return create_backend(options);
}

std::optional<std::string> why_untestable() {
  return std::nullopt;
}

namespace {

std::vector<Variant> all_variants() {
  std::vector<Variant> variants;
  for (const std::string& isa : available_isas()) {
    variants.push_back({isa, Precision::kAuto});
    variants.push_back({isa, Precision::kFloat32});
  }
  return variants;
}

INSTANTIATE_TEST_SUITE_P(Cpu, OpTest, ::testing::ValuesIn(all_variants()), variant_name);
INSTANTIATE_TEST_SUITE_P(Cpu, CpuOpTest, ::testing::ValuesIn(all_variants()), variant_name);

TEST(CreateBackend, NamesTheInstructionSetsWhenAskedForAnother) {
  EXPECT_THAT([] { create_backend({.isa = "mmx"}); }, fails_with("mmx", "portable"));
}

}  // namespace
}  // namespace tacit::test
