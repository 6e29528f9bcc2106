// The tiny models against transformers' results.

#include <algorithm>
#include <array>

#include "backend/harness.h"
#include "checkpoint/checkpoint.h"
#include "models/goldens.h"
#include "support/files.h"

namespace tacit::test {
namespace {

constexpr const char* kGlm5 = "glm5-tiny/split/model-bf16-00001-of-00003.gguf";
constexpr const char* kGlm52 = "glm52-tiny/model-bf16.gguf";

// The bounds are those of the CPU. Rounding flips a few top-k choices in a random model, so with it
// only the typical error is bounded.
void expect_goldens(const std::filesystem::path& model, const BackendOptions& options,
                    int32_t chunk, Launching launching = Launching::kWholeSteps) {
  SCOPED_TRACE(::testing::Message() << model << ", chunks of " << chunk);
  const std::filesystem::path path = data_path("models") / model;  // or `model`, if absolute
  const std::vector<Case> cases = read_cases(path);
  const std::vector<double> errors =
      sorted_errors(cases, run_in_chunks(Checkpoint::open(path), create_tested_backend(options),
                                         tokens_of(cases), chunk, launching));
  if (options.precision == Precision::kFloat32) {
    EXPECT_LT(errors.back(), 1e-3);
  } else {
    EXPECT_LT(errors[errors.size() / 2], 0.3);
  }
}

TEST_P(OpTest, TinyModelsGiveTheirGoldensOpByOp) {
  for (const char* model : {kGlm5, kGlm52, "llama-tiny/hf", "qwen3-tiny/model-bf16.gguf"}) {
    expect_goldens(model, options(), 50, Launching::kOpByOp);
  }
}

TEST_P(OpTest, TinyModelsGiveTheirGoldensReplayed) {
  expect_goldens(kGlm5, options(), 3);
  expect_goldens(kGlm52, options(), 5);
}

TEST_P(OpTest, GraniteAndGlm45GiveTheirGoldens) {
  for (const char* model : {"granite/model-bf16.gguf", "granite-untied/hf", "glm45/hf"}) {
    expect_goldens(model, options(), 7);
  }
}

TEST_P(OpTest, TheGraniteFixtureGivesItsGoldens) {
  SKIP_WITHOUT_FIXTURES();
  expect_goldens(fixture_path("next-models/granitemoe-tiny/hf"), options(), 50);
}

TEST_P(OpTest, RecurrentModelsGiveTheirGoldens) {
  expect_goldens("qwen35/hf", options(), 50, Launching::kOpByOp);
  expect_goldens("qwen35moe/model-bf16.gguf", options(), 11);
}

TEST_P(OpTest, ClampedExpertsGiveTheirGoldensOnTheCpuOrStreamed) {
  BackendOptions hybrid = options();
  hybrid.residency.experts = {{.on_card = 1}};
  for (const int32_t chunk : {11, 128}) expect_goldens("glm53-flash/hf", hybrid, chunk);
}

TEST_P(OpTest, TheRecurrentFixturesGiveTheirGoldens) {
  SKIP_WITHOUT_FIXTURES();
  for (const char* model : {"qwen35moe-tiny/hf", "glm53flash-tiny/hf-fp8"}) {
    expect_goldens(fixture_path("next-models") / model, options(), 30);
  }
}

TEST_P(OpTest, TheSparseFixturesGiveTheirGoldens) {
  SKIP_WITHOUT_FIXTURES();
  for (const char* model : {"minimax3-tiny/hf", "deepseek4-tiny/hf-fp4", "qwen38next-tiny/hf"}) {
    expect_goldens(fixture_path("next-models") / model, options(), 30);
  }
}

constexpr std::array kSparseModels{"minimax3/hf", "deepseek4/hf", "qwen38next/model.gguf"};

TEST_P(OpTest, SparseModelsGiveTheirGoldensWithSomeExpertsOnTheCpu) {
  BackendOptions hybrid = options();
  hybrid.residency.experts = {{.on_card = 2}};
  for (const char* model : kSparseModels) expect_goldens(model, hybrid, 30);
}

TEST_P(OpTest, SparseModelsGiveTheSameDeterministicBitsOpByOpAndReplayed) {
  constexpr int32_t kTokens = 28;
  for (const char* model : kSparseModels) {
    const std::filesystem::path path = data_path("models") / model;
    std::vector<Tokens> sequences = tokens_of(read_cases(path));
    for (Tokens& tokens : sequences) tokens.resize(std::min<size_t>(tokens.size(), kTokens));
    const auto run = [&](int32_t chunk, Launching launching) {
      return run_in_chunks(Checkpoint::open(path), create_tested_backend(deterministic()),
                           sequences, chunk, launching);
    };
    EXPECT_TRUE(run(kTokens, Launching::kOpByOp) == run(5, Launching::kWholeSteps)) << model;
  }
}

TEST_P(OpTest, TinyModelsGiveTheirGoldensWithExpertsOnTheCpuOrStreamed) {
  BackendOptions hybrid = options();
  hybrid.residency.experts = {{.on_card = 0}};
  expect_goldens(kGlm5, hybrid, 5);
  // Some experts of a layer are on the card, some in RAM and some in the file.
  hybrid.residency.experts = {{.on_card = 3, .in_ram = {3, 5}}, {.on_card = 0}};
  expect_goldens(kGlm52, hybrid, 5);
  expect_goldens(kGlm5, hybrid, 128);
}

TEST_P(OpTest, TinyModelsGiveTheirGoldensWithCachedExpertsAndTheKvCacheInRam) {
  BackendOptions hybrid = options();
  hybrid.residency = {.experts = {{.on_card = 3}},
                      .card_caches_experts = true,
                      .pins_tables = true,
                      .pinned_kv_tensors = {0, 1}};
  expect_goldens(kGlm52, hybrid, 2);
  expect_goldens(kGlm5, hybrid, 128);
}

}  // namespace
}  // namespace tacit::test
