#include "engine/scheduler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "engine/fake_executor.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;

GenerationRequest request_of(int64_t prompt_size, int64_t max_tokens, TokenId fill = 1) {
  return {.prompt = std::vector<TokenId>(prompt_size, fill), .max_tokens = max_tokens};
}

struct Outcome {
  GenerationRequest request;
  std::optional<std::vector<ScoredToken>> scores;
  std::vector<TokenId> reply;
  std::optional<FinishReason> finish;
  bool failed = false;

  bool ended() const { return finish || failed; }
};

// A scheduler on the fake model, audited after every step.
struct Simulation {
  explicit Simulation(SchedulerLimits limits) : scheduler(limits), executor(limits) {}

  RequestId add(const GenerationRequest& request, std::optional<ContextKey> context = {}) {
    outcomes.push_back({.request = request});
    scheduler.add(outcomes.size() - 1, request, context);
    return outcomes.size() - 1;
  }

  Step step() {
    const PlannedStep& planned = scheduler.plan();
    Step step = planned.step;
    rows += step.rows();
    for (const RequestUpdate& update : scheduler.commit(executor.run(step, planned.tasks))) {
      record(update);
    }
    EXPECT_TRUE(scheduler.audit());
    return step;
  }

  void record(const RequestUpdate& update) {
    Outcome& outcome = outcomes.at(update.id);
    EXPECT_FALSE(outcome.ended());
    if (update.prompt_scores) {
      EXPECT_TRUE(!outcome.scores && outcome.reply.empty());
      outcome.scores = update.prompt_scores;
    }
    if (update.token) outcome.reply.push_back(update.token->token);
    outcome.finish = update.finish;
    outcome.failed = update.non_finite;
  }

  void drain() {
    while (!scheduler.idle() && !::testing::Test::HasFailure()) step();
  }

  Scheduler scheduler;
  FakeExecutor executor;
  std::vector<Outcome> outcomes;  // by id
  int64_t rows = 0;
};

void expect_prompt_scores(const Outcome& outcome) {
  const std::span<const TokenId> prompt = outcome.request.prompt;
  ASSERT_EQ(outcome.scores.has_value(), outcome.request.score_prompt);
  if (!outcome.scores) return;
  ASSERT_EQ(outcome.scores->size(), prompt.size() - 1);
  for (size_t i = 1; i < prompt.size(); ++i) {
    EXPECT_EQ((*outcome.scores)[i - 1].token, prompt[i]);
    EXPECT_EQ((*outcome.scores)[i - 1].logprob, fake_logprob(prompt.first(i)));
  }
}

// The outcome must be what the request gives when it runs alone, with no cache.
void expect_as_if_alone(const Outcome& outcome) {
  const GenerationRequest& request = outcome.request;
  std::vector<TokenId> expected = fake_reply(request.prompt, request.max_tokens);
  if (outcome.finish == FinishReason::kCancelled) {
    expected.resize(std::min(expected.size(), outcome.reply.size()));
    EXPECT_EQ(outcome.reply, expected);
    return;
  }
  const bool poisoned = request.prompt.front() == kPoisonToken && request.max_tokens > 0;
  ASSERT_EQ(outcome.failed, poisoned);
  if (poisoned) return;

  const auto stop = std::ranges::find_first_of(expected, request.stop_tokens);
  EXPECT_EQ(outcome.finish,
            stop == expected.end() ? FinishReason::kLength : FinishReason::kStopToken);
  if (stop != expected.end()) expected.erase(stop + 1, expected.end());
  EXPECT_EQ(outcome.reply, expected);
  expect_prompt_scores(outcome);
}

class RandomTraffic {
 public:
  explicit RandomTraffic(uint32_t seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  SchedulerLimits limits() {
    const int64_t sequences = between(1, 6);
    return {.pages = between(1, 10),
            .sequences = sequences,
            .rows = sequences + between(0, 30),
            .output_rows = sequences + between(0, 4)};
  }

  // Prompts often start alike, so that kept contexts have something to offer.
  GenerationRequest request(int64_t most_tokens) {
    GenerationRequest request = request_of(between(1, std::min<int64_t>(most_tokens, 40)), 0);
    const int64_t size = std::ssize(request.prompt);
    for (int64_t i = between(0, size); i < size; ++i) request.prompt[i] = token();
    request.max_tokens = one_in(8) ? 0 : between(0, std::min<int64_t>(most_tokens - size, 50));
    request.score_prompt = one_in(3);
    if (one_in(3)) request.stop_tokens = {token()};
    if (request.max_tokens > 0 && one_in(15)) request.prompt.front() = kPoisonToken;
    return request;
  }

 private:
  TokenId token() { return static_cast<TokenId>(between(0, kPoisonToken - 1)); }

  std::mt19937 random_;
};

TEST(Scheduler, GivesEachRequestItsSoloResultUnderRandomTraffic) {
  int64_t seeds_that_recomputed = 0;
  for (uint32_t seed = 0; seed < 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomTraffic traffic(seed);
    const SchedulerLimits limits = traffic.limits();
    const bool keeps_contexts = seed % 3 == 0;
    Simulation simulation(limits);
    while (simulation.outcomes.size() < 16) {
      const bool keep = keeps_contexts && traffic.one_in(2);
      const RequestId newest =
          simulation.add(traffic.request(limits.pages * kPageSlots),
                         keep ? std::optional(traffic.between(0, 2)) : std::nullopt);
      for (int64_t i = traffic.between(0, 8); i > 0 && !simulation.scheduler.idle(); --i) {
        simulation.step();
      }
      if (!traffic.one_in(5)) continue;
      const RequestId victim = traffic.between(0, static_cast<int64_t>(newest));
      simulation.scheduler.remove(victim);
      Outcome& outcome = simulation.outcomes[victim];
      if (!outcome.ended()) outcome.finish = FinishReason::kCancelled;
    }
    simulation.drain();

    int64_t tokens = 0;
    for (const Outcome& outcome : simulation.outcomes) {
      expect_as_if_alone(outcome);
      tokens += std::ssize(outcome.request.prompt) + std::ssize(outcome.reply);
    }
    seeds_that_recomputed += simulation.rows > tokens ? 1 : 0;
    EXPECT_TRUE(keeps_contexts || simulation.scheduler.free_pages() == limits.pages);
  }
  EXPECT_GT(seeds_that_recomputed, 20) << "the traffic must cause preemption";
}

TEST(Scheduler, MixesPrefillChunksWithDecodeRows) {
  Simulation simulation({.pages = 8, .sequences = 2, .rows = 8, .output_rows = 2});
  simulation.add(request_of(3, 9));
  EXPECT_THAT(simulation.step().output_rows, ElementsAre(2));

  simulation.add(request_of(10, 9));
  simulation.add(request_of(1, 9));  // waits: two are running
  const Step first = simulation.step();
  EXPECT_THAT(first.positions, ElementsAre(3, 0, 1, 2, 3, 4, 5, 6));
  EXPECT_THAT(first.output_rows, ElementsAre(0));
  const Step second = simulation.step();
  EXPECT_THAT(second.positions, ElementsAre(4, 7, 8, 9));
  EXPECT_THAT(second.output_rows, ElementsAre(0, 3));
}

TEST(Scheduler, PreemptsTheYoungestAndKeepsItsScores) {
  Simulation simulation({.pages = 3, .sequences = 2, .rows = 64, .output_rows = 5});
  simulation.add(request_of(kPageSlots - 1, 4));
  GenerationRequest scored = request_of(2 * kPageSlots - 2, 1, 2);
  scored.score_prompt = true;
  simulation.add(scored);

  EXPECT_THAT(simulation.step().row_offsets, ElementsAre(0, 15, 19));
  EXPECT_THAT(simulation.step().row_offsets, ElementsAre(0, 1, 5));
  EXPECT_THAT(simulation.step().positions, ElementsAre(16));
  EXPECT_THAT(simulation.step().positions, ElementsAre(17));
  EXPECT_THAT(simulation.step().output_rows, ElementsAre(8, 9, 10, 11, 12));
  simulation.drain();
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
}

TEST(Scheduler, ReusesAKeptContextUntilItsPagesAreNeeded) {
  Simulation simulation({.pages = 4, .sequences = 2, .rows = 64, .output_rows = 2});
  simulation.add(request_of(20, 0), 7);
  simulation.drain();

  GenerationRequest longer = request_of(23, 1);
  simulation.add(longer, 7);
  EXPECT_THAT(simulation.step().positions, ElementsAre(20, 21, 22));
  longer.prompt[21] = 2;
  simulation.add(longer, 7);
  EXPECT_THAT(simulation.step().positions, ElementsAre(21, 22));
  simulation.add(longer, 7);
  EXPECT_THAT(simulation.step().positions, ElementsAre(22));

  simulation.add(request_of(60, 1));
  simulation.drain();
  simulation.add(longer, 7);
  EXPECT_EQ(simulation.step().rows(), 23);
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
}

TEST(PageAllocator, HandsOutTheLowestFreePages) {
  PageAllocator allocator(100);
  std::vector<int32_t> first;
  std::vector<int32_t> second;
  allocator.resize(first, 3);
  allocator.resize(second, 1);
  allocator.resize(first, 1);
  allocator.resize(second, 4);
  EXPECT_THAT(second, ElementsAre(3, 1, 2, 4));
  EXPECT_EQ(allocator.free_pages(), 95);
  EXPECT_TRUE(allocator.accounts_for({4, 3, 2, 1, 0}));
  EXPECT_FALSE(allocator.accounts_for({4, 3, 2, 1}));
  EXPECT_FALSE(allocator.accounts_for({4, 3, 2, 1, 1}));
}

}  // namespace
}  // namespace tacit::test
