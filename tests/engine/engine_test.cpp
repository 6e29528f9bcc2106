#include "engine/engine.h"

#include <gmock/gmock.h>

#include <cmath>
#include <future>
#include <numeric>
#include <string>

#include "backend/device_lost.h"
#include "engine/fake_executor.h"
#include "engine/recorder.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

using ::testing::AnyOf;
using ::testing::HasSubstr;

constexpr EngineLimits kEngineLimits{
    .scheduler = {.pages = 8, .sequences = 4, .rows = 16, .output_rows = 4},
    .max_model_len = 64,
    .vocabulary = kFakeVocabulary};

class EngineTest : public ::testing::Test {
 protected:
  EngineTest() { restart(); }

  void restart(EngineLimits limits = kEngineLimits, EnginePolicy policy = {},
               const TempDir* folder = nullptr) {
    engine.reset();
    auto fake = std::make_unique<FakeExecutor>(limits.scheduler);
    executor = fake.get();
    auto store = folder == nullptr ? nullptr
                                   : std::make_unique<BlockStore>(folder->path(), 1 << 20, "fake",
                                                                  fake->slot_bytes());
    engine = std::make_unique<Engine>(std::move(fake), limits, policy, std::move(store));
  }

  std::shared_ptr<Recorder> start(GenerationRequest request,
                                  std::function<bool(size_t)> go_on = {}) const {
    auto recorder = std::make_shared<Recorder>();
    recorder->go_on = std::move(go_on);
    engine->submit(std::move(request), recorder);
    return recorder;
  }

  std::vector<std::shared_ptr<Recorder>> start_together(
      const std::vector<GenerationRequest>& requests) const {
    return record(*engine, requests);
  }

  FakeExecutor* executor = nullptr;
  std::unique_ptr<Engine> engine;
};

TEST_F(EngineTest, ServesAndCancelsFromManyThreads) {
  const TempDir folder;
  restart(kEngineLimits, {.defrag = Defrag::kMove}, &folder);
  const auto client = [&](TokenId number) {
    for (TokenId turn = 0; turn < 12; ++turn) {
      const std::vector<TokenId> prompt{number, turn, 3};
      const auto recorder = std::make_shared<Recorder>();
      const RequestId id = engine->submit({.prompt = prompt, .max_tokens = 40}, recorder);
      if (turn % 3 == 0) engine->cancel(id);
      for (const auto& [held, idle] : engine->pool_map().cells)
        EXPECT_THAT(held + idle, AnyOf(0, 1));
      const bool cancelled = recorder->wait().finish == FinishReason::kCancelled;
      EXPECT_TRUE(!cancelled || turn % 3 == 0);
      EXPECT_EQ(recorder->reply, fake_reply(prompt, cancelled ? std::ssize(recorder->reply) : 40));
      engine->cancel(id);
      EXPECT_LE(engine->metrics().running, 4);
    }
  };
  std::vector<std::jthread> clients(6);
  for (TokenId number = 0; number < 6; ++number) clients[number] = std::jthread(client, number);
  clients.clear();
  engine->stop();
}

TEST_F(EngineTest, RequestsSubmittedTogetherShareEveryStep) {
  std::vector<int64_t> sequences;
  executor->before_step = [&](const Step& step) { sequences.push_back(step.sequences()); };
  for (const auto& recorder : start_together({3, {.prompt = {1}, .max_tokens = 5}})) {
    recorder->wait();
  }
  EXPECT_EQ(sequences, std::vector<int64_t>(5, 3));
}

TEST_F(EngineTest, RequestsSubmittedTogetherHaveOneShareOfTheSlots) {
  const auto late = std::make_shared<Recorder>();
  int steps = 0;
  int first_token_step = 0;
  late->go_on = [&](size_t) {
    first_token_step = steps;
    return true;
  };
  executor->before_step = [&](const Step&) {
    if (++steps == 2) engine->submit({.prompt = {2}, .max_tokens = 1}, late);
  };
  for (const auto& recorder : start_together({8, {.prompt = {1}, .max_tokens = 12}})) {
    recorder->wait();
  }
  late->wait();
  EXPECT_EQ(first_token_step, 3);
}

TEST_F(EngineTest, ShortensAReplyToTheContext) {
  for (const int64_t room : {4, 0}) {
    const auto recorder =
        start({.prompt = std::vector<TokenId>(64 - room), .max_tokens = INT64_MAX});
    EXPECT_EQ(recorder->wait().finish, FinishReason::kLength);
    EXPECT_EQ(std::ssize(recorder->reply), room);
  }
}

TEST_F(EngineTest, ScoresAPromptWithoutGenerating) {
  const auto recorder = start({.prompt = {4, 5, 6}, .top_logprobs = 0, .score_prompt = true});
  EXPECT_EQ(recorder->wait().scores.size(), 2);
  EXPECT_TRUE(recorder->reply.empty());
}

TEST_F(EngineTest, NamesTheReasonForStopping) {
  const std::vector<TokenId> reply = fake_reply({1}, 2);
  const struct {
    int64_t max_tokens;
    std::vector<TokenId> stop_tokens;
    FinishReason reason;
  } cases[] = {{9, {}, FinishReason::kStopped},
               {2, {}, FinishReason::kStopped},
               {2, {reply[1]}, FinishReason::kStopToken}};
  for (const auto& [max_tokens, stop_tokens, reason] : cases) {
    const auto recorder =
        start({.prompt = {1}, .max_tokens = max_tokens, .stop_tokens = stop_tokens},
              [](size_t tokens) { return tokens < 2; });
    EXPECT_EQ(recorder->wait().finish, reason);
    EXPECT_EQ(recorder->reply, reply);
  }
}

TEST_F(EngineTest, CancelsBetweenTheChunksOfAPrefillAndKeepsThem) {
  std::promise<RequestId> id;
  int steps = 0;
  executor->before_step = [&](const Step&) {
    if (++steps == 2) engine->cancel(id.get_future().get());
  };
  const auto recorder = std::make_shared<Recorder>();
  id.set_value(engine->submit({.prompt = std::vector<TokenId>(60), .max_tokens = 1}, recorder));
  EXPECT_EQ(recorder->wait().finish, FinishReason::kCancelled);
  EXPECT_EQ(steps, 2);

  const auto retry = start({.prompt = std::vector<TokenId>(60), .max_tokens = 3});
  EXPECT_EQ(retry->wait().cached_tokens, 2 * kEngineLimits.scheduler.rows);
  EXPECT_EQ(retry->reply, fake_reply(std::vector<TokenId>(60), 3));
}

TEST_F(EngineTest, TakesAllOfARequestsChoicesOrNone) {
  restart(kEngineLimits, {.max_queued = 5});
  std::promise<void> gate;
  executor->before_step = [open = gate.get_future().share()](const Step&) { open.wait(); };
  const GenerationRequest request{.prompt = {1}, .max_tokens = 2};
  const auto first = start_together({3, request});
  EXPECT_THROW(start_together({3, request}), QueueFull);
  const auto second = start_together({2, request});
  EXPECT_THROW(start(request), QueueFull);
  const EngineMetrics metrics = engine->metrics();
  EXPECT_EQ(metrics.waiting + metrics.running, 5);
  EXPECT_THAT([&] { start_together({6, request}); }, fails_with("6 choices"));

  gate.set_value();
  for (const auto& recorders : {first, second}) {
    for (const auto& recorder : recorders) recorder->wait();
  }
  EXPECT_EQ(start_together({5, request}).back()->wait().reply, fake_reply({1}, 2));
}

TEST_F(EngineTest, CountsWhatItsListenersHaveBeenTold) {
  for (const auto& recorder :
       start_together({2, {.prompt = std::vector<TokenId>(30), .max_tokens = 3}})) {
    recorder->wait();
  }
  const EngineMetrics metrics = engine->metrics();
  EXPECT_EQ(metrics.waiting + metrics.running, 0);
  EXPECT_EQ(metrics.prompt_tokens, 60);
  EXPECT_EQ(metrics.prefix_query_tokens, 60);
  EXPECT_EQ(metrics.prefix_hit_tokens, 29);
  EXPECT_EQ(metrics.generated_tokens, 6);
  EXPECT_EQ(metrics.cache_usage, 0);
  EXPECT_EQ(metrics.cache_fill, 2.0 / 8);
  const auto total = [](const Histogram& times) {
    return std::reduce(times.counts.begin(), times.counts.end());
  };
  EXPECT_EQ(total(metrics.time_to_first_token), 2);
  EXPECT_EQ(total(metrics.time_per_output_token), 4);
}

TEST_F(EngineTest, FinishesManyMoreStreamsThanFit) {
  std::vector<GenerationRequest> requests(256, {.max_tokens = 40});
  for (TokenId i = 0; i < 256; ++i) requests[i].prompt = {i / 16, i % 16};
  const auto recorders = start_together(requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(recorders[i]->wait().reply, fake_reply(requests[i].prompt, 40));
  }
  EXPECT_GT(engine->metrics().preemptions, 0);
}

TEST_F(EngineTest, SavesAPrefixWithoutBeingStopped) {
  const TempDir folder;
  restart(kEngineLimits, {}, &folder);
  const GenerationRequest request{.prompt = std::vector<TokenId>(40), .max_tokens = 3};
  start(request)->wait();
  const auto saved = [&] {
    const std::filesystem::directory_iterator file(folder.path());
    return file != end(file) && is_block_file_name(*file);
  };
  while (!saved()) std::this_thread::yield();

  restart(kEngineLimits, {}, &folder);
  const auto again = start(request);
  EXPECT_EQ(again->wait().cached_tokens, 39);
  EXPECT_EQ(again->reply, fake_reply(request.prompt, 3));
  EXPECT_EQ(engine->metrics().disk_hit_tokens, 39);
  engine->stop();
  EXPECT_THROW(start(request), QueueFull);
}

TEST_F(EngineTest, NonFiniteLogitsFailOneRequestAlone) {
  const auto recorders = start_together(
      {{.prompt = {kPoisonToken}, .max_tokens = 3}, {.prompt = {2}, .max_tokens = 3}});
  EXPECT_THAT(recorders[0]->wait().error, HasSubstr("not a number"));
  EXPECT_EQ(recorders[1]->wait().reply, fake_reply({2}, 3));
}

TEST_F(EngineTest, AStepThatThrowsFailsOnlyItsOwnRequests) {
  bool first = true;
  executor->before_step = [&](const Step&) {
    if (std::exchange(first, false)) throw std::runtime_error("out of luck");
  };
  const auto recorders = start_together({5, {.prompt = {2}, .max_tokens = 3}});
  for (int i = 0; i < 4; ++i) EXPECT_THAT(recorders[i]->wait().error, HasSubstr("out of luck"));
  EXPECT_EQ(recorders[4]->wait().reply, fake_reply({2}, 3));
}

TEST_F(EngineTest, ALostDeviceEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  executor->before_step = [](const Step&) { throw DeviceLost("the GPU has failed"); };
  EXPECT_EXIT(start({.prompt = {2}, .max_tokens = 3})->wait(), ::testing::ExitedWithCode(1),
              "the GPU has failed");
}

TEST_F(EngineTest, IsBusyDuringAStepAndNotOnceItIsIdle) {
  std::promise<void> entered;
  std::promise<void> released;
  executor->before_step = [&](const Step&) {
    entered.set_value();
    released.get_future().wait();
  };
  const auto recorder = start({.prompt = {2}, .max_tokens = 1});
  entered.get_future().wait();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_GE(engine->busy_seconds(), 0.005);
  released.set_value();
  recorder->wait();
  while (engine->busy_seconds() > 0) std::this_thread::yield();
}

TEST_F(EngineTest, OverlapsStepsUnlessATaskNeedsTheHost) {
  executor->draws = true;
  EXPECT_EQ(start({.prompt = {1}, .max_tokens = 9, .top_logprobs = 0})->wait().reply,
            fake_reply({1}, 9));
  EXPECT_EQ(engine->metrics().overlapped_steps, 0);
  EXPECT_EQ(start({.prompt = {2}, .max_tokens = 9})->wait().reply, fake_reply({2}, 9));
  EXPECT_EQ(engine->metrics().overlapped_steps, 8);
  const auto stopped = start({.prompt = {3}, .max_tokens = 9}, [](size_t n) { return n < 4; });
  EXPECT_EQ(stopped->wait().reply, fake_reply({3}, 4));
  EXPECT_EQ(engine->metrics().generated_tokens, 9 + 9 + 4);
}

TEST_F(EngineTest, RecoversFromAStepThatThrowsWhileAnotherRuns) {
  executor->draws = true;
  int steps = 0;
  executor->before_step = [&](const Step&) {
    if (++steps == 3) throw std::runtime_error("out of luck");
  };
  EXPECT_THAT(start({.prompt = {2}, .max_tokens = 9})->wait().error, HasSubstr("out of luck"));
  EXPECT_EQ(start({.prompt = {2}, .max_tokens = 9})->wait().reply, fake_reply({2}, 9));
}

TEST_F(EngineTest, AListenerThatThrowsFailsAlone) {
  const auto broken = start({.prompt = {1}, .max_tokens = 9},
                            [](size_t) -> bool { throw std::runtime_error("no room"); });
  EXPECT_EQ(broken->wait().error, "no room");
  EXPECT_EQ(start({.prompt = {2}, .max_tokens = 3})->wait().reply, fake_reply({2}, 3));
}

TEST_F(EngineTest, DestructionEndsEveryRequest) {
  const auto recorders = start_together({30, {.prompt = {2}, .max_tokens = 60}});
  engine.reset();
  for (const auto& recorder : recorders) EXPECT_TRUE(recorder->finish);
}

TEST_F(EngineTest, RefusesWhatCanNeverBeServed) {
  const auto with = [](SamplingParams sampling) {
    return GenerationRequest{.prompt = {1}, .sampling = std::move(sampling)};
  };
  const std::pair<GenerationRequest, const char*> cases[] = {
      {{}, "prompt is empty"},
      {{.prompt = std::vector<TokenId>(65)}, "prompt is too long: 65 tokens > 64 maximum"},
      {{.prompt = {1, kFakeVocabulary}}, "prompt has the token id 50"},
      {{.prompt = {-1}}, "prompt has the token id -1"},
      {{.prompt = {1}, .max_tokens = -1}, "max_tokens"},
      {{.prompt = {1}, .stop_tokens = {99}}, "stop_token_ids"},
      {{.prompt = {1}, .top_logprobs = -1}, "top_logprobs"},
      {{.prompt = {1}, .score_prompt = true}, "top_logprobs"},
      {with({.temperature = -1}), "temperature"},
      {with({.temperature = INFINITY}), "temperature"},
      {with({.top_k = -2}), "top_k"},
      {with({.top_p = 0}), "top_p"},
      {with({.top_p = NAN}), "top_p"},
      {with({.min_p = 1.5f}), "min_p"},
      {with({.repetition_penalty = 0}), "repetition_penalty"},
      {with({.presence_penalty = 2.5f}), "presence_penalty"},
      {with({.frequency_penalty = -3}), "frequency_penalty"},
      {with({.logit_bias = {{50, 1}}}), "logit_bias has the token id 50"},
      {with({.logit_bias = {{1, NAN}}}), "logit_bias must be finite"},
  };
  for (const auto& test : cases) EXPECT_THAT([&] { start(test.first); }, fails_with(test.second));
}

}  // namespace
}  // namespace tacit::test
