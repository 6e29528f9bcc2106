#include "engine/scheduler.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "engine/simulation.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;

constexpr SchedulerLimits kLimits{.pages = 600, .sequences = 8, .rows = 256, .output_rows = 8};

TEST(Scheduler, MixesPrefillChunksWithDecodeRows) {
  Simulation simulation({.pages = 8, .sequences = 2, .rows = 8, .output_rows = 2},
                        {.decode_share = 0});
  simulation.add(request_of(3, 9));
  EXPECT_THAT(simulation.step().output_rows, ElementsAre(2));

  simulation.add(request_of(10, 9, 2));
  simulation.add(request_of(1, 9));  // waits: two are running
  const Step first = simulation.step();
  EXPECT_THAT(first.positions, ElementsAre(3, 0, 1, 2, 3, 4, 5, 6));
  EXPECT_THAT(first.output_rows, ElementsAre(0));
  const Step second = simulation.step();
  EXPECT_THAT(second.positions, ElementsAre(4, 7, 8, 9));
  EXPECT_THAT(second.output_rows, ElementsAre(0, 3));
}

TEST(Scheduler, AStreamKeepsItsShareWhileALongPromptIsReadInWholeChunks) {
  for (const double share : {0.1, 0.25, 0.6}) {
    Simulation simulation(kLimits, {.decode_share = share});
    const RequestId stream = simulation.add(request_of(1, 3000));
    simulation.step();
    const RequestId prompt = simulation.add(request_of(24 * (kLimits.rows - 1), 1, 2));
    const double start = simulation.clock;
    while (!simulation.outcomes[prompt].ended()) {
      EXPECT_THAT(simulation.step().rows(), ::testing::AnyOf(1, kLimits.rows));
    }
    const double alone = (simulation.clock - start) / Simulation::step_cost(1);
    const double kept = static_cast<double>(simulation.outcomes[stream].reply.size() - 1) / alone;
    EXPECT_GE(kept, share);
    EXPECT_LE(kept, share + 0.05);
  }
}

TEST(Scheduler, ChunksAreSmallerWhileAStreamWaitsForThem) {
  SchedulerLimits limits = kLimits;
  limits.chunk_beside_streams = 40;
  Simulation simulation(limits, {.decode_share = 0});
  simulation.add(request_of(limits.rows, 3));
  EXPECT_EQ(simulation.step().rows(), limits.rows);
  simulation.add(request_of(1000, 1, 2));
  EXPECT_EQ(simulation.step().rows(), 1 + 40);
  EXPECT_EQ(simulation.step().rows(), 1 + 40);
  EXPECT_EQ(simulation.step().rows(), limits.rows);
}

TEST(Scheduler, StarvesNeitherShortPromptsNorALongOne) {
  for (const bool scored : {false, true}) {
    Simulation simulation(kLimits);
    GenerationRequest request = request_of(scored ? 200 : 4000, 1);
    request.score_prompt = scored;
    const RequestId long_one = simulation.add(request);
    simulation.step();
    TokenId steps = 0;
    for (; !simulation.outcomes[long_one].ended(); ++steps) {
      const RequestId newcomer = simulation.add(request_of(100, 1, 2 + steps));
      simulation.step();
      ASSERT_TRUE(simulation.outcomes[newcomer].ended());
    }
    EXPECT_LE(steps, 4000 / (kLimits.rows / 2));
  }
}

TEST(Scheduler, AShortPromptIsNotStarvedThroughTheLongOneThatItFollows) {
  Simulation simulation(kLimits);
  const RequestId oldest = simulation.add(request_of(8 * kLimits.rows, 1, 1));
  simulation.add(request_of(9 * kLimits.rows, 1, 2));
  const RequestId follower = simulation.add(request_of(60, 1, 2));
  simulation.step();
  simulation.step();
  EXPECT_TRUE(simulation.outcomes[follower].ended());
  EXPECT_FALSE(simulation.outcomes[oldest].ended());
}

TEST(Scheduler, ReadsAPrefixOnceForRequestsThatArriveTogether) {
  Simulation simulation(kLimits);
  for (const TokenId last : {2, 2, 3, 4}) {
    GenerationRequest request = request_of(1000, 1);
    request.prompt.insert(request.prompt.end(), 50, last);
    simulation.add(request);
  }
  simulation.add(request_of(30, 1, 9));
  simulation.step();
  EXPECT_TRUE(simulation.outcomes.back().ended()) << "those that wait hold up no other";
  simulation.drain();
  EXPECT_EQ(simulation.rows, 1050 + 1 + 50 + 50 + 30);
  EXPECT_EQ(simulation.outcomes[1].cached_tokens, 1049);
  EXPECT_EQ(simulation.outcomes[3].cached_tokens, 1000);
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
}

TEST(Scheduler, AFollowerTakesOverFromACancelledLeader) {
  Simulation simulation(kLimits);
  const RequestId leader = simulation.add(request_of(1000, 1));
  const RequestId follower = simulation.add(request_of(1000, 1));
  simulation.step();
  simulation.cancel(leader);
  simulation.drain();
  EXPECT_EQ(simulation.rows, 1000);
  expect_as_if_alone(simulation.outcomes[follower]);
}

TEST(Scheduler, PreemptsTheYoungestAndResumesItFromTheCache) {
  Simulation simulation({.pages = 4, .sequences = 2, .rows = 64, .output_rows = 2});
  simulation.add(request_of(kPageSlots - 1, 4));
  simulation.add(request_of(2 * kPageSlots + 1, 9, 2));
  simulation.step();
  simulation.step();
  EXPECT_THAT(simulation.step().positions, ElementsAre(16));
  EXPECT_THAT(simulation.step().positions, ElementsAre(17));
  EXPECT_THAT(simulation.step().positions, ElementsAre(32, 33, 34)) << "one page was lost";
  simulation.drain();
  EXPECT_EQ(simulation.scheduler.preemptions(), 1);
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
}

TEST(Scheduler, PlansAheadWithTheTokensThatAreBeingDrawn) {
  Simulation simulation(kLimits);
  simulation.executor.draws = true;
  simulation.add(request_of(3, 1, 1));
  simulation.add(request_of(4, 9, 2));
  simulation.add(request_of(5, 9, 3));
  simulation.step();
  const Step second = simulation.step();
  EXPECT_THAT(second.tokens, ElementsAre(drawn_token(1), drawn_token(2)));
  EXPECT_THAT(second.positions, ElementsAre(4, 5));
  simulation.cancel(1);
  simulation.step();
  EXPECT_THAT(simulation.step().tokens, ElementsAre(drawn_token(1)));
  simulation.drain();
  EXPECT_EQ(simulation.overlapped_steps, 8);
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
}

TEST(Scheduler, TheRowAfterAStopTokenIsNotCached) {
  Simulation simulation(kLimits);
  simulation.executor.draws = true;
  GenerationRequest request = request_of(5, 9);
  const std::vector<TokenId> reply = fake_reply(request.prompt, 4);
  request.stop_tokens = {reply[0]};
  simulation.serve(request);
  EXPECT_EQ(simulation.rows, 5 + 1);
  request.prompt.insert(request.prompt.end(), reply.begin(), reply.end());
  EXPECT_EQ(simulation.serve(request).cached_tokens, 5);
}

TEST(Scheduler, APageThatMovesKeepsTheRowInFlight) {
  Simulation simulation(kLimits);
  simulation.executor.draws = true;
  simulation.add(request_of(5, 9));
  simulation.step();
  ASSERT_TRUE(simulation.scheduler.has_step_in_flight());
  simulation.cache.move(*simulation.scheduler.tables()[0]->pages[0], 100);
  simulation.drain();
  expect_as_if_alone(simulation.outcomes[0]);
}

}  // namespace
}  // namespace tacit::test
