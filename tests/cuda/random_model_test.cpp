// Whole quantised models against the reference ops, in every way that a step can run.

#include "cuda/random_model.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/harness.h"
#include "models/chunked_run.h"
#include "models/runner.h"

namespace tacit::test {
namespace {

std::vector<Tokens> random_sequences(const std::vector<int>& lengths, int64_t vocabulary) {
  std::mt19937 random(4);
  std::vector<Tokens> sequences;
  for (const int length : lengths) {
    for (TokenId& token : sequences.emplace_back(length)) {
      token = static_cast<TokenId>(random() % vocabulary);
    }
  }
  return sequences;
}

// Of each token's logits, ascending. A NaN counts as infinite.
std::vector<double> sorted_errors(const std::vector<Logits>& got,
                                  const std::vector<Logits>& exact) {
  std::vector<double> errors;
  for (size_t sequence = 0; sequence < exact.size(); ++sequence) {
    for (size_t token = 0; token < exact[sequence].size(); ++token) {
      const double error = relative_errors(got[sequence][token], exact[sequence][token]).typical;
      errors.push_back(std::isnan(error) ? INFINITY : error);
    }
  }
  std::ranges::sort(errors);
  return errors;
}

class Comparison {
 public:
  Comparison(const ModelConfig& config, const std::vector<int>& lengths)
      : model_(config),
        sequences_(random_sequences(lengths, config.vocabulary)),
        exact_(logits({Precision::kFloat32, 0, "reference"}, kChunk)) {}

  std::vector<Logits> logits(const BackendOptions& options, int32_t chunk,
                             Launching launching = Launching::kWholeSteps) const {
    return run_in_chunks(model_, create_tested_backend(options), sequences_, chunk, launching);
  }

  // Float32 must agree on every token. Rounding flips some choices of experts and of positions, so
  // there the median may be a quarter above that of the reference ops when they round, and no token
  // may be so far off as to be unrelated.
  void expect_agrees(const BackendOptions& options, int32_t chunk,
                     Launching launching = Launching::kWholeSteps) {
    SCOPED_TRACE(::testing::Message() << "chunks of " << chunk);
    const std::vector<double> errors = sorted_errors(logits(options, chunk, launching), exact_);
    if (options.precision == Precision::kFloat32) {
      EXPECT_LT(errors.back(), 20 * kFloatError);
      return;
    }
    if (rounded_.empty()) rounded_ = sorted_errors(logits({.isa = "reference"}, kChunk), exact_);
    EXPECT_LT(errors[errors.size() / 2], 1.25 * rounded_[errors.size() / 2]);
    EXPECT_LT(errors.back(), 0.7);
  }

 private:
  static constexpr int32_t kChunk = 256;

  RandomModel model_;
  std::vector<Tokens> sequences_;
  std::vector<Logits> exact_;
  std::vector<double> rounded_;
};

TEST_P(OpTest, AGlm5ModelMatchesTheReferenceOpByOpAndReplayed) {
  Comparison comparison(small_glm5_config(), {30, 5, 18});
  comparison.expect_agrees(options(), 7, Launching::kOpByOp);
  for (const int32_t chunk : {1, 30}) comparison.expect_agrees(options(), chunk);
}

TEST_P(OpTest, ADenseModelMatchesTheReference) {
  Comparison comparison(small_dense_config(), {20, 7});
  for (const int32_t chunk : {1, 20}) comparison.expect_agrees(options(), chunk);
}

TEST_P(OpTest, RecurrentModelsMatchTheReferenceAtRealHeadSizes) {
  for (const ModelConfig& config : {glm53_flash_config(), qwen35_config()}) {
    Comparison comparison(config, {13, 2});
    comparison.expect_agrees(options(), 5);
  }
}

TEST_P(OpTest, AGlm5ModelMatchesTheReferenceWithExpertsOnTheCpu) {
  Comparison comparison(small_glm5_config(), {12, 5});
  const std::vector<Residence> none{{.on_card = 0}};
  const std::vector<Residence> a_layer_and_some{{}, {.on_card = 2}};
  for (const std::vector<Residence>& experts : {none, a_layer_and_some}) {
    SCOPED_TRACE(::testing::Message() << experts.back().on_card << " of the last layer's experts");
    BackendOptions hybrid = options();
    hybrid.residency.experts = experts;
    comparison.expect_agrees(hybrid, 2);
    comparison.expect_agrees(hybrid, 12, Launching::kOpByOp);
  }
}

TEST_P(OpTest, ALongPrefillMatchesTheReferenceWithExpertsStreamed) {
  Comparison comparison(small_glm5_config(), std::vector(13, 24));
  BackendOptions hybrid = options();
  hybrid.residency.experts = {{.on_card = 5}, {.on_card = 0}};
  comparison.expect_agrees(hybrid, 24);
}

TEST_P(OpTest, APrefillInInt8MatchesTheReferenceWithSomeExpertsStreamed) {
  if (GetParam().precision == Precision::kFloat32) GTEST_SKIP() << "nothing is rounded";
  Comparison comparison(small_glm5_config(), std::vector(11, 24));
  BackendOptions rounding = options();
  rounding.int8_prefill = Int8Prefill::kOn;
  rounding.residency.experts = {{}, {.on_card = 5}};
  comparison.expect_agrees(rounding, 24);
}

TEST_P(OpTest, ADeterministicModelGivesTheSameBitsInAnyChunks) {
  const Comparison comparison(small_glm5_config(), {36, 35});
  const std::vector<Logits> whole = comparison.logits(deterministic(), 36);
  EXPECT_TRUE(comparison.logits(deterministic(), 3) == whole);
}

// Each step names the token drawn in the one before, and is enqueued before that has been seen.
TEST_P(OpTest, OverlappedStepsDecodeWhatStepsInTurnDo) {
  constexpr int32_t kSteps = 8;
  const RandomModel model(small_glm5_config());
  ModelRunner runner(model, create_tested_backend(options()), {2, 2});
  runner.load(2);
  const auto step_of = [](int32_t position, std::span<const TokenId> tokens) {
    Step step;
    for (const int32_t row : {0, 1}) {
      step.add_sequence(std::array{row}, tokens.subspan(row, 1), position);
    }
    step.output_rows = {0, 1};
    return step;
  };

  Tokens in_turn{7, 200};
  for (int32_t position = 0; position < kSteps; ++position) {
    const std::span logits = runner.run(step_of(position, std::span(in_turn).last(2)));
    for (const auto row : {logits.first(logits.size() / 2), logits.last(logits.size() / 2)}) {
      in_turn.push_back(static_cast<TokenId>(std::ranges::max_element(row) - row.begin()));
    }
  }

  TokenDrawer& drawer = *runner.backend().token_drawer();
  Tokens overlapped{7, 200};
  const Tokens unseen{drawn_token(0), drawn_token(1)};
  drawer.start(runner.start(step_of(0, overlapped)), std::vector<Draw>(2));
  for (int32_t next = 1; next <= kSteps; ++next) {
    if (next < kSteps) drawer.start(runner.start(step_of(next, unseen)), std::vector<Draw>(2));
    for (const TokenId token : drawer.finish()) overlapped.push_back(token);
  }
  EXPECT_EQ(overlapped, in_turn);
}

TEST_P(OpTest, Glm5AtItsRealWidthMatchesTheReference) {
  if (GetParam().device != "card") GTEST_SKIP() << "too slow to emulate";
  Comparison comparison(glm5_config(2, 12, 1000), {70, 3});
  for (const int32_t chunk : {1, 6, 70}) comparison.expect_agrees(options(), chunk);
  BackendOptions hybrid = options();
  hybrid.residency.experts = {{.on_card = 5}, {.on_card = 0}};
  comparison.expect_agrees(hybrid, 2);
}

}  // namespace
}  // namespace tacit::test
