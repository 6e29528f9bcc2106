#include "cli/throughput.h"

#include <gmock/gmock.h>

#include <set>

#include "support/errors.h"

namespace tacit {
namespace {

using ::testing::ElementsAre;

// The pool has just enough room for two streams of 48 tokens.
constexpr EngineLimits kLimits{
    .scheduler = {.pages = 6, .sequences = 3, .rows = 64, .output_rows = 3},
    .max_model_len = 48,
    .vocabulary = 150000};

class RecordingExecutor final : public Executor {
 public:
  RecordingExecutor(std::vector<Step>& steps, std::optional<ScoredToken> output)
      : steps_(steps), output_(std::move(output)) {}

  void start(const Step& step, std::span<const OutputTask> /*tasks*/) override {
    steps_.push_back(step);
  }
  StepResult finish() override {
    return {.outputs = std::vector(steps_.back().output_rows.size(), output_)};
  }
  void discard() override {}

  int64_t slot_bytes() const override { return 1; }
  void copy_slots(int64_t /*from*/, int64_t /*to*/, int64_t /*count*/) override {}
  void export_slots(int64_t /*first*/, std::span<std::byte> /*out*/) override {}
  void import_slots(int64_t /*first*/, std::span<const std::byte> /*in*/) override {}

 private:
  std::vector<Step>& steps_;
  std::optional<ScoredToken> output_;
};

class ThroughputTest : public ::testing::Test {
 protected:
  Throughput measure(const Workload& workload, std::optional<ScoredToken> output = ScoredToken()) {
    require_room(workload, kLimits);
    Engine engine(std::make_unique<RecordingExecutor>(steps, std::move(output)), kLimits);
    return measure_throughput(engine, workload);
  }

  std::vector<Step> steps;
};

TEST_F(ThroughputTest, ReadsTheContextOnceAndStartsBothPhasesFromIt) {
  const Throughput throughput = measure(
      {.prefill_tokens = 3, .decode_tokens = 2, .depth = 44, .streams = 2, .repetitions = 2});
  EXPECT_GT(throughput.prefill, 0);
  EXPECT_GT(throughput.decode, 0);

  // Two steps of warm-up, two of context, and three for each repetition.
  ASSERT_EQ(steps.size(), 10);
  EXPECT_EQ(steps[2].rows() + steps[3].rows(), 2 * 44);
  for (const size_t first : {4, 7}) {
    EXPECT_THAT(steps[first].positions, ElementsAre(44, 45, 46, 44, 45, 46));
    EXPECT_EQ(std::set(steps[first].tokens.begin(), steps[first].tokens.end()).size(), 6);
    EXPECT_THAT(steps[first + 1].positions, ElementsAre(44, 44));
    EXPECT_THAT(steps[first + 2].positions, ElementsAre(45, 45));
  }
}

TEST_F(ThroughputTest, ComputesEveryTimedTokenEvenIfItIsCached) {
  EngineLimits limits = kLimits;
  limits.vocabulary = 1;  // so that every prompt is the same
  {
    Engine engine(std::make_unique<RecordingExecutor>(steps, ScoredToken()), limits);
    measure_throughput(
        engine,
        {.prefill_tokens = 20, .decode_tokens = 0, .depth = 5, .streams = 2, .repetitions = 2});
  }
  EXPECT_EQ(steps.back().rows(), 2 * 20);
}

TEST_F(ThroughputTest, SkipsAPhaseWithNoTokens) {
  EXPECT_FALSE(measure({.prefill_tokens = 0, .decode_tokens = 1}).prefill);
  EXPECT_THAT(steps.back().positions, ElementsAre(0));
  EXPECT_FALSE(measure({.prefill_tokens = 2, .decode_tokens = 0}).decode);
  EXPECT_THAT(steps.back().positions, ElementsAre(0, 1));
}

TEST_F(ThroughputTest, FailsIfTheModelDoes) {
  EXPECT_THAT([&] { measure({.prefill_tokens = 4, .decode_tokens = 4}, std::nullopt); },
              test::fails_with("not a number"));
}

TEST_F(ThroughputTest, RefusesStreamsThatCouldNotRunTogether) {
  const std::pair<Workload, const char*> cases[] = {
      {{.prefill_tokens = 8, .decode_tokens = 1, .depth = 40}, "would reach 49 tokens"},
      {{.prefill_tokens = 1, .decode_tokens = 1, .streams = 4}, "--max-num-seqs"},
      {{.prefill_tokens = 1, .decode_tokens = 40, .streams = 3}, "--kv-cache-tokens 144"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT([&] { measure(test.first); }, test::fails_with(test.second));
  }
}

}  // namespace
}  // namespace tacit
