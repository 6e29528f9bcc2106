// Beside any one request, a short one starts within a few steps, and neither of them starves.

#include <gmock/gmock.h>

#include <algorithm>

#include "engine/fake_drafter.h"
#include "engine/simulation.h"

namespace tacit::test {
namespace {

constexpr SchedulerLimits kFairLimits{.pages = 64, .sequences = 8, .rows = 16, .output_rows = 8};
constexpr int64_t kPoolTokens = kFairLimits.pages * kPageSlots;
constexpr int64_t kFewSteps = 4;

// Gives up after `most`.
int64_t steps_until_ended(Simulation& simulation, RequestId id, int64_t most = 100) {
  int64_t steps = 0;
  for (; !simulation.outcomes[id].ended() && steps < most; ++steps) simulation.step();
  return steps;
}

int64_t steps_for_one_token(Simulation& simulation) {
  return steps_until_ended(simulation, simulation.add(request_of(3, 1, 40)));
}

void expect_all_as_if_alone(Simulation& simulation) {
  simulation.drain();
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
}

std::vector<GenerationRequest> batch_of(TokenId prompts, int64_t size, int64_t max_tokens) {
  std::vector<GenerationRequest> batch;
  batch.reserve(prompts);
  for (TokenId i = 0; i < prompts; ++i) batch.push_back(request_of(size, max_tokens, i));
  return batch;
}

GenerationRequest scored_request(int64_t prompt_size, int64_t max_tokens) {
  GenerationRequest request = request_of(prompt_size, max_tokens);
  request.score_prompt = true;
  return request;
}

TEST(Fairness, AShortRequestStartsSoonAtAnyPointOfAnyOther) {
  const std::vector<GenerationRequest> others[] = {
      {24, request_of(2, 30)},             // every slot
      {12, request_of(300, 130)},          // every slot, and then every page
      {request_of(kPoolTokens - 1, 1)},    // every page while it is read
      {request_of(kPoolTokens - 60, 60)},  // and while it streams
      {12, scored_request(kPoolTokens - 4, 4)},
      batch_of(3, kPoolTokens / 2 + 1, 20),  // one of them always waits for pages
      batch_of(39, 2, 1),
      batch_of(16, kPoolTokens / 8, 2),
  };
  for (const auto& other : others) {
    for (const bool overlapped : {false, true}) {
      SCOPED_TRACE(&other - others);
      Simulation simulation(kFairLimits, {.decode_share = 0}, nullptr,
                            overlapped ? Drafters{} : fake_drafters(0.5));
      simulation.executor.draws = overlapped;
      simulation.add_together(other);
      for (int round = 0; !simulation.scheduler.idle(); ++round) {
        ASSERT_LT(round, 1000) << "the other request starves";
        ASSERT_LE(steps_for_one_token(simulation), kFewSteps);
        for (int i = round % 4; i > 0 && !simulation.scheduler.idle(); --i) simulation.step();
      }
      expect_all_as_if_alone(simulation);
    }
  }
}

TEST(Fairness, RequestsWithManyChoicesDivideTheSlots) {
  Simulation simulation(kFairLimits, {.decode_share = 0});
  const RequestId first = simulation.add_together({16, request_of(1, 40, 1)});
  EXPECT_EQ(simulation.step().sequences(), 8);
  const RequestId second = simulation.add_together({16, request_of(1, 40, 2)});
  for (int i = 0; i < 10; ++i) simulation.step();
  for (const RequestId group : {first, second}) {
    EXPECT_EQ(
        std::ranges::count_if(std::span(simulation.outcomes).subspan(group, 16),
                              [](const Outcome& outcome) { return outcome.reply.size() > 9; }),
        4);
  }
  EXPECT_EQ(simulation.scheduler.preemptions(), 4);
  expect_all_as_if_alone(simulation);
}

TEST(Fairness, ALongPromptTakesPagesFromTheFurtherChoicesOfAnother) {
  Simulation simulation(kFairLimits, {.decode_share = 0});
  const RequestId first = simulation.add_together(batch_of(4, kPoolTokens / 5, 200));
  while (simulation.outcomes[first + 3].reply.empty()) simulation.step();
  const int64_t size = kPoolTokens / 2;
  EXPECT_LE(steps_until_ended(simulation, simulation.add(request_of(size, 1, 9))),
            size / (kFairLimits.rows - 2) + 1);
  expect_all_as_if_alone(simulation);
}

TEST(Fairness, ChoicesThatRunOneAtATimeLetAnotherRequestInBetween) {
  Simulation simulation({.pages = 8, .sequences = 1, .rows = 8, .output_rows = 1});
  simulation.add_together({10, request_of(2, 5)});
  simulation.step();
  EXPECT_EQ(steps_for_one_token(simulation), 4 + 1);
}

TEST(Fairness, ManyShortPromptsOfOneRequestLeaveRowsToALongerOne) {
  Simulation simulation({.pages = 600, .sequences = 40, .rows = 40, .output_rows = 40});
  simulation.add_together(batch_of(39, 12, 1));
  EXPECT_LE(steps_until_ended(simulation, simulation.add(request_of(14, 1, 40))), 2);
}

TEST(Fairness, AShortRequestPassesALongOneThatWaitsForPagesAndAnotherLongOneDoesNot) {
  Simulation simulation(kFairLimits, {.decode_share = 0});
  simulation.add(request_of(kPoolTokens / 2, 100, 1));
  const RequestId waiting = simulation.add(request_of(kPoolTokens * 3 / 4, 1, 2));
  simulation.add(request_of(kPoolTokens / 3, 1, 3));
  simulation.step();
  EXPECT_EQ(steps_for_one_token(simulation), 1);
  EXPECT_EQ(simulation.scheduler.waiting(), 2);
  EXPECT_EQ(simulation.scheduler.preemptions(), 0);
  EXPECT_FALSE(simulation.outcomes[waiting].ended());
  expect_all_as_if_alone(simulation);
}

TEST(Fairness, ShortRequestsThatAlwaysOverlapDoNotStarveOneThatNeedsTheWholePool) {
  for (const bool caching : {true, false}) {
    Simulation simulation({.pages = 64, .sequences = 8, .rows = 64, .output_rows = 8},
                          {.prefix_caching = caching});
    simulation.add(request_of(3, 20, 2));
    simulation.step();
    const RequestId whole = simulation.add(request_of(kPoolTokens - 4, 4));
    for (int steps = 0; !simulation.outcomes[whole].ended(); ++steps) {
      ASSERT_LT(steps, 600);
      if (steps % 10 == 0) simulation.add(request_of(3, 20, 2));
      simulation.step();
    }
    expect_all_as_if_alone(simulation);
  }
}

TEST(Fairness, ALongPromptLosesNoWorkToShortRequestsThatFitWhatItHasNotRead) {
  Simulation simulation(kFairLimits);
  simulation.add(request_of(kPoolTokens - 1, 1));
  for (int i = 0; i < 10; ++i) {
    simulation.step();
    steps_until_ended(simulation, simulation.add(request_of(1, 1, 2)));
  }
  expect_all_as_if_alone(simulation);
  EXPECT_EQ(simulation.rows, kPoolTokens - 1 + 10);
}

TEST(Scoring, TheChoicesOfAPromptShareOneSetOfScores) {
  for (const bool caching : {true, false}) {
    Simulation simulation(kFairLimits, {.prefix_caching = caching});
    int64_t output_rows = 0;
    simulation.executor.before_step = [&](const Step& step) {
      output_rows += std::ssize(step.output_rows);
    };
    simulation.add_together({20, scored_request(100, 1)});
    simulation.step();
    simulation.cancel(0);
    expect_all_as_if_alone(simulation);
    EXPECT_EQ(output_rows, 99 + 19);
    EXPECT_EQ(simulation.outcomes[1].scores, simulation.outcomes[19].scores) << "held once";
    EXPECT_TRUE(!caching || simulation.rows == 99 + 19);
  }
}

TEST(Scoring, AStreamHasARowInEveryStepMeanwhile) {
  Simulation simulation(kFairLimits);
  simulation.add_together({20, scored_request(200, 1)});
  const RequestId stream = simulation.add(request_of(1, 60, 2));
  EXPECT_EQ(steps_until_ended(simulation, stream), 60);
}

}  // namespace
}  // namespace tacit::test
