// The tiny models against transformers' results, on the reference ops and every instruction set.

#include <gmock/gmock.h>

#include "backend/create.h"
#include "backend/dispatch.h"
#include "backend/reference/reference_backend.h"
#include "checkpoint/checkpoint.h"
#include "cuda/random_model.h"
#include "models/draft_model.h"
#include "models/goldens.h"
#include "models/runner.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

std::vector<Logits> run_cases(const Checkpoint& checkpoint, const BackendOptions& options,
                              const std::vector<Case>& cases, int32_t chunk) {
  return test::run_in_chunks(checkpoint, create_backend(options), tokens_of(cases), chunk);
}

class TinyModel : public ::testing::TestWithParam<const char*> {
 protected:
  std::filesystem::path path = data_path("models") / GetParam();
  Checkpoint checkpoint = Checkpoint::open(path);
  std::vector<Case> cases = read_cases(path);
};

TEST_P(TinyModel, Float32GivesTheLogprobsOfTransformers) {
  std::vector<std::string> isas = available_isas();
  isas.emplace_back("reference");
  for (const std::string& isa : isas) {
    const auto logits = run_cases(checkpoint, {Precision::kFloat32, 2, isa}, cases, 11);
    EXPECT_LT(sorted_errors(cases, logits).back(), 1e-3) << isa;
  }
}

// Rounding flips a few top-k choices in a random model, so only the typical error is bounded.
TEST_P(TinyModel, DefaultPrecisionStaysClose) {
  for (const std::string& isa : available_isas()) {
    const auto errors = sorted_errors(cases, run_cases(checkpoint, {.isa = isa}, cases, 128));
    EXPECT_LT(errors[errors.size() / 2], 0.3) << isa;
  }
}

TEST_P(TinyModel, ChunkingBatchingAndThreadsChangeNoBit) {
  const auto together = run_cases(checkpoint, {.threads = 3}, cases, 128);
  EXPECT_TRUE(run_cases(checkpoint, {.threads = 2}, cases, 5) == together);
  EXPECT_TRUE(run_cases(checkpoint, {.threads = 1}, {cases[4]}, 1)[0] == together[4]);
}

TEST_P(TinyModel, LeavingTheWeightsInTheirFilesChangesNoBit) {
  EXPECT_TRUE(run_cases(checkpoint, {.threads = 2, .residency = none_in_ram()}, cases, 128) ==
              run_cases(checkpoint, {.threads = 2}, cases, 128));
  const BackendOptions two_slots{.threads = 2, .residency = {.experts = {{.in_ram = {0, 2}}}}};
  EXPECT_TRUE(run_cases(checkpoint, two_slots, {cases[4]}, 1) ==
              run_cases(checkpoint, {.threads = 2}, {cases[4]}, 128));
}

INSTANTIATE_TEST_SUITE_P(Files, TinyModel,
                         ::testing::Values("glm5-tiny/split/model-bf16-00002-of-00003.gguf",
                                           "glm52-tiny/model-bf16.gguf", "llama-tiny/hf",
                                           "llama-tiny/model-bf16.gguf",
                                           "qwen3-tiny/model-bf16.gguf", "deepseek3-fp8/hf",
                                           "deepseek32-nvfp4/hf", "glm47-flash/hf", "kimi-int4/hf",
                                           "qwen3moe-int4/hf", "qwen3moe-mixed/hf", "glm45/hf",
                                           "glm45/model-bf16.gguf", "glm45-air/hf",
                                           "glm45-air/model-bf16.gguf", "granite/hf",
                                           "granite/model-bf16.gguf", "granite-untied/hf"));

INSTANTIATE_TEST_SUITE_P(Recurrent, TinyModel,
                         ::testing::Values("qwen35/hf", "qwen35/model-bf16.gguf", "qwen35moe/hf",
                                           "qwen35moe/model-bf16.gguf", "qwen35moe-nvfp4/hf",
                                           "glm53-flash/hf", "glm53-flash/model-bf16.gguf",
                                           "glm53-flash-fp8/hf"));

INSTANTIATE_TEST_SUITE_P(Sparse, TinyModel,
                         ::testing::Values("deepseek4/hf", "deepseek4/model.gguf", "qwen38next/hf",
                                           "qwen38next/model.gguf", "minimax3/hf",
                                           "minimax3/model.gguf"));

// A back end that has no overload of run() for one op.
template <class Missing>
class BackendWithout final : public ReferenceBackend {
 public:
  BackendWithout() : ReferenceBackend({.threads = 1}) {}

  bool implements(const Op& op) const override { return has_overload<BackendWithout>(op); }
  void enqueue(const Op& op) override { dispatch(*this, op); }

  template <class T>
    requires(!std::is_same_v<T, Missing>)
  void run(const T& op) {
    ReferenceBackend::run(op);
  }
};

// Only a long context needs the op, and the runner is not even asked to load.
TEST(ModelRunner, RefusesByNameAnOpThatItsBackEndLacks) {
  const RandomModel model(small_glm5_config());
  EXPECT_THAT([&] { ModelRunner(model, std::make_unique<BackendWithout<op::Select>>(), {4, 1}); },
              fails_with("'select'", "reference ops"));
}

TEST(ModelRunner, RefusesADraftModelForAnOpThatItsTargetDoesNotNeed) {
  ModelRunner target(RandomModel(small_dense_config()), std::make_unique<BackendWithout<op::Mla>>(),
                     {4, 1});
  EXPECT_THAT([&] { make_small_model(RandomModel(small_glm5_config()), target); },
              fails_with("'latent attention'"));
}

}  // namespace
}  // namespace tacit::test
