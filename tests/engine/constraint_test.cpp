#include "engine/constraint.h"

#include <gmock/gmock.h>

#include <string>

#include "engine/engine.h"
#include "engine/recorder.h"
#include "engine/sampler.h"
#include "engine/speculation/ngram_drafter.h"
#include "grammar/walks.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

using G = GrammarSpec;
using ::testing::AnyOf;
using ::testing::HasSubstr;

// A model that would like to recite the tokens after the first of its prompt, and then to stop.
class Reciter final : public Executor {
 public:
  static constexpr int64_t kVocabulary = 400;  // more than the tokenizer has

  void start(const Step& /*step*/, std::span<const OutputTask> tasks) override {
    for (const OutputTask& task : tasks) result_.outputs.push_back(recite(task));
    result_.sample_drafted = [this](int64_t, const OutputTask& task) { return recite(task); };
  }
  StepResult finish() override { return std::exchange(result_, {}); }
  void discard() override { result_ = {}; }

  int64_t slot_bytes() const override { return 1; }
  void copy_slots(int64_t /*from*/, int64_t /*to*/, int64_t /*count*/) override {}
  void export_slots(int64_t /*first*/, std::span<std::byte> /*out*/) override {}
  void import_slots(int64_t /*first*/, std::span<const std::byte> /*in*/) override {}

 private:
  std::optional<ScoredToken> recite(const OutputTask& task) {
    std::vector<float> logits(kVocabulary);
    const int64_t next = std::ssize(task.history) - task.prompt_size + 1;
    logits[next < task.prompt_size ? task.history[next] : special("<|end|>")] = 100;
    return sampler_.run(logits, task);
  }

  Sampler sampler_{kVocabulary};
  StepResult result_;
};

class ConstraintTest : public ::testing::Test {
 protected:
  static GenerationRequest wishing(const std::string& script, const std::optional<G>& spec,
                                   std::optional<ReasoningSpan> reasoning = std::nullopt) {
    return {.prompt = walk_tokenizer().encode("." + script),
            .max_tokens = 1000,
            .stop_tokens = {special("<|end|>")},
            .grammar = spec ? compile(*spec) : nullptr,
            .reasoning = std::move(reasoning)};
  }

  static ReasoningSpan reasoning(std::string_view opening, std::optional<int64_t> budget = {},
                                 std::string_view closing = "") {
    return {walk_tokenizer().encode(opening), special("</think>"), budget,
            walk_tokenizer().encode(closing)};
  }

  std::string reply(const GenerationRequest& request) {
    return walk_tokenizer().decode(record(engine, {request})[0]->wait().reply);
  }

  Engine engine{std::make_unique<Reciter>(),
                {.scheduler = {.pages = 256, .sequences = 4, .rows = 64, .output_rows = 4},
                 .max_model_len = 1024,
                 .vocabulary = Reciter::kVocabulary},
                {},
                nullptr};
};

TEST_F(ConstraintTest, HoldsInTheMiddleOfADraft) {
  Drafters drafters;
  drafters.push_back(std::make_unique<NgramDrafter>());
  EngineLimits limits = engine.limits();
  limits.scheduler.output_rows = 64;
  Engine drafting(std::make_unique<Reciter>(), limits,
                  {.speculation = {.always = true, .nodes = 30}}, nullptr, std::move(drafters));
  const GenerationRequest request = wishing("0q1q2q3q4q5q6q7q8", G::regex("([0-9]q){4}!"));
  EXPECT_EQ(walk_tokenizer().decode(record(drafting, {request})[0]->wait().reply),
            "0q1q2q3q!<|end|>");
  EXPECT_GT(drafting.metrics().speculation.accepted_tokens, 0);
}

TEST_F(ConstraintTest, StopsOnlyWhereTheGrammarIsSatisfied) {
  EXPECT_EQ(reply(wishing("x", G::regex("xy+"))), "xy<|end|>");
  EXPECT_EQ(reply(wishing("xyyz", G::regex("xy{1,2}"))), "xyy<|end|>");

  GenerationRequest endless = wishing("xy", G::literal("xy"));
  endless.stop_tokens.clear();
  const auto recorder = record(engine, {endless})[0];
  EXPECT_EQ(recorder->wait().finish, FinishReason::kStopped);
  EXPECT_EQ(walk_tokenizer().decode(recorder->reply), "xy");
}

TEST_F(ConstraintTest, TheMaskOutranksBiasAndEveryKindOfSampling) {
  for (SamplingParams sampling : {SamplingParams{.temperature = 0},
                                  {.temperature = 3e38f},
                                  {.top_k = 5},
                                  {.top_p = 0.1f, .min_p = 0.5f, .repetition_penalty = 1e30f}}) {
    sampling.logit_bias = {{walk_tokenizer().encode("q")[0], 3e38f},
                           {walk_tokenizer().encode("x")[0], -3e38f}};
    GenerationRequest request = wishing("qq", G::regex("x[yz]"));
    request.sampling = sampling;
    request.top_logprobs = 1;
    const auto recorder = record(engine, {request})[0];
    EXPECT_THAT(walk_tokenizer().decode(recorder->wait().reply), AnyOf("xy<|end|>", "xz<|end|>"));
    EXPECT_NEAR(recorder->scored_reply[0].logprob, -100, 1e-3);  // the model's own
  }
}

TEST_F(ConstraintTest, TheGrammarWaitsForTheReasoning) {
  EXPECT_EQ(reply(wishing("so</think>q", G::literal("x"), reasoning(""))), "so</think>x<|end|>");
  // It would stop at once if it could.
  EXPECT_THAT(reply(wishing("", G::literal("x"), reasoning("", 5))),
              ::testing::EndsWith("</think>x<|end|>"));
}

TEST_F(ConstraintTest, ReasoningMayEndTheReplyOnlyIfItIsAnAnswer) {
  ReasoningSpan span = reasoning("", 8);
  const auto says = [&](const char* script) {
    return reply(wishing(script, G::literal("xy"), span));
  };
  EXPECT_EQ(says("xy"), "xy<|end|>");
  for (const char* script : {"x", "qxy", "xyq"}) {
    EXPECT_THAT(says(script), ::testing::EndsWith("</think>xy<|end|>")) << script;
  }
  span.answer_opening = walk_tokenizer().encode("x")[0];
  EXPECT_EQ(says("qxy"), "qxy<|end|>");
  EXPECT_THAT(says("xqxy"), ::testing::EndsWith("</think>xy<|end|>"));
}

TEST_F(ConstraintTest, TheModelMayOpenItsReasoningOrAnswerAtOnce) {
  for (const std::string script : {"\n<think>so</think>x", "<think>so</think>x", "x", "\nx"}) {
    EXPECT_EQ(reply(wishing(script, G::regex("\n?x"), reasoning("\n<think>"))), script + "<|end|>");
  }
  EXPECT_EQ(reply(wishing("\nx</think>x", G::literal("x"), reasoning("\n<think>"))),
            "\n<think></think>x<|end|>");
  EXPECT_EQ(reply(wishing("x<think>", G::literal("x"), reasoning("<think>"))), "x<|end|>");
}

TEST_F(ConstraintTest, ABudgetClosesTheReasoning) {
  EXPECT_EQ(reply(wishing("uvwxyz", {}, reasoning("", 2, "."))), "uv.</think>yz<|end|>");
  EXPECT_EQ(reply(wishing("<think>xyz", {}, reasoning("<think>", 0))), "<think></think>yz<|end|>");
  EXPECT_EQ(reply(wishing("u</think>xyz", {}, reasoning("", 2))), "u</think>xyz<|end|>");
  EXPECT_EQ(reply(wishing("uvwxyz", {}, reasoning("<think>", 2))), "uvwxyz<|end|>");
}

TEST_F(ConstraintTest, ARequestThatCannotGoOnFailsAlone) {
  GenerationRequest stuck = wishing("", G::literal("xy"));
  stuck.stop_tokens = walk_tokenizer().encode("y");
  const auto recorders = record(engine, {stuck, wishing("uvw", {})});
  EXPECT_THAT(recorders[0]->wait().error, HasSubstr("only a stop token"));
  EXPECT_EQ(walk_tokenizer().decode(recorders[1]->wait().reply), "uvw<|end|>");

  stuck.stop_tokens = walk_tokenizer().encode("x");
  EXPECT_THAT([&] { reply(stuck); }, fails_with("only a stop token"));
  EXPECT_THAT([&] { reply(wishing("", {}, reasoning("", -1))); }, fails_with("budget"));
  EXPECT_THAT([&] { reply(wishing("", {}, ReasoningSpan{.end = 400})); }, fails_with("id 400"));
}

}  // namespace
}  // namespace tacit::test
