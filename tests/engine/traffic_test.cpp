// Seeded arrivals, cancellations, failed steps, eviction, moves and pressure.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "engine/fake_drafter.h"
#include "engine/simulation.h"
#include "support/files.h"

namespace tacit::test {
namespace {

class RandomTraffic {
 public:
  // Short sequences meet more edges in the same time. Moves and whole blocks need long ones.
  RandomTraffic(uint32_t seed, bool is_long) : random_(seed), scale_(is_long ? 10 : 1) {}

  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  SchedulerLimits limits(bool recurrent) {
    const int64_t sequences = between(1, 6);
    return {
        .pages = between(1, 10) * scale_,
        .sequences = sequences,
        .rows = sequences + between(0, 30) * scale_,
        .output_rows = sequences + between(0, 4) * scale_,
        .states = recurrent ? kStatesPerSequence * sequences + between(0, 3) * between(0, 10) : 0};
  }

  // Most prompts go on from some point in an earlier conversation.
  GenerationRequest request(int64_t most_tokens, const std::vector<Outcome>& earlier) {
    GenerationRequest request;
    std::vector<TokenId>& prompt = request.prompt;
    if (!earlier.empty() && !one_in(4)) {
      const Outcome& outcome = earlier[between(0, std::ssize(earlier) - 1)];
      prompt = outcome.request.prompt;
      request.scope = outcome.request.scope;
      prompt.insert(prompt.end(), outcome.reply.begin(), outcome.reply.end());
      if (one_in(2)) prompt.resize(between(0, std::ssize(prompt)));
    }
    for (int64_t i = one_in(4) ? 0 : between(0, 30 * scale_); i > 0; --i) prompt.push_back(token());
    prompt.resize(std::clamp<int64_t>(std::ssize(prompt), 1, most_tokens));
    const int64_t room = most_tokens - std::ssize(prompt);
    request.max_tokens = one_in(8) ? 0 : between(0, std::min<int64_t>(room, 50));
    request.score_prompt = one_in(4 * scale_);
    if (one_in(10)) request.scope = CacheScope().narrowed("salt");
    if (one_in(12)) request.sampling.presence_penalty = 1;
    if (one_in(3)) request.stop_tokens = {token()};
    if (one_in(10)) request.max_cached_tokens = between(0, 40);
    if (prompt.front() == kPoisonToken) prompt.front() = 0;
    if (request.max_tokens > 0 && one_in(15)) prompt.front() = kPoisonToken;
    return request;
  }

  void drive(Simulation& simulation) {
    while (simulation.outcomes.size() < 24) {
      std::vector<GenerationRequest> choices;
      do {
        choices.insert(choices.end(), one_in(8) ? 3 : 1,
                       request(simulation.cache.pages() * kPageSlots, simulation.outcomes));
      } while (one_in(8));
      simulation.add_together(choices);
      if (one_in(25)) simulation.fail_step();
      for (int64_t i = between(0, 8); i > 0 && !simulation.scheduler.idle(); --i) simulation.step();
      if (one_in(5)) simulation.cancel(between(0, std::ssize(simulation.outcomes) - 1));
    }
    simulation.drain();
  }

 private:
  TokenId token() { return static_cast<TokenId>(between(0, 2)); }

  std::mt19937 random_;
  int64_t scale_;
};

EngineMetrics expect_solo_results(bool overlapped, bool drafts, bool recurrent = false,
                                  bool chained = false) {
  EngineMetrics totals;
  for (uint32_t seed = 0; seed < 150 && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomTraffic traffic(seed, seed % 5 == 0 || (chained && seed % 6 == 2));
    const SchedulerLimits limits = traffic.limits(recurrent);
    const EnginePolicy policy{.decode_share = 0.3 * static_cast<double>(traffic.between(0, 2)),
                              .prefix_caching = seed % 7 != 1,
                              .defrag = static_cast<Defrag>(seed % 3),
                              .speculation = {.always = seed % 4 == 0, .nodes = 1 + seed % 20}};
    const TempDir folder;
    const int64_t disk_bytes = traffic.between(1, 100) * 4096;
    const bool has_disk = policy.prefix_caching && seed % 2 == 0;
    std::vector<ChainShape> chains;
    for (const int32_t length : chain_lengths(policy.speculation)) {
      if (chained) chains.push_back({length, 5});
    }
    Simulation simulation(
        limits, policy,
        has_disk ? std::make_unique<BlockStore>(folder.path(), disk_bytes, "", 16) : nullptr,
        drafts ? fake_drafters(0.3 * (seed % 11 % 4), /*as_model=*/chained || seed % 13 < 4)
               : Drafters{},
        chains);
    simulation.executor.draws = overlapped;
    traffic.drive(simulation);

    for (const Outcome& outcome : simulation.outcomes) {
      expect_as_if_alone(outcome);
      const int64_t cached = outcome.cached_tokens.value_or(0);
      EXPECT_LE(cached,
                policy.prefix_caching ? outcome.request.max_cached_tokens.value_or(cached) : 0);
      totals.prefix_hit_tokens += cached;
    }
    EXPECT_EQ(simulation.cache.available_pages(), limits.pages);
    EXPECT_TRUE(policy.prefix_caching || simulation.cache.free_pages() == limits.pages);
    EngineMetrics disk;
    if (has_disk) simulation.disk->report(disk);
    EXPECT_LE(disk.disk_bytes, disk_bytes);
    totals.disk_hit_tokens += disk.disk_hit_tokens;
    totals.preemptions += simulation.scheduler.preemptions();
    totals.overlapped_steps += simulation.overlapped_steps;
    totals.speculation.accepted_tokens += simulation.scheduler.speculation().accepted_tokens;
    totals.pages_moved += simulation.pages_moved;
  }
  // The traffic has to reach what it is meant to test.
  EXPECT_GT(totals.prefix_hit_tokens, 10000);
  EXPECT_GT(totals.disk_hit_tokens, 1000);
  EXPECT_GT(totals.preemptions, 100);
  EXPECT_GT(totals.pages_moved, 100);
  return totals;
}

TEST(RandomTraffic, GivesEachRequestItsSoloResult) {
  expect_solo_results(/*overlapped=*/false, /*drafts=*/false);
}

TEST(RandomTraffic, GivesEachRequestItsSoloResultWhenStepsOverlap) {
  EXPECT_GT(expect_solo_results(/*overlapped=*/true, /*drafts=*/false).overlapped_steps, 10000);
}

TEST(RandomTraffic, GivesEachRequestItsSoloResultWithDrafts) {
  const EngineMetrics totals = expect_solo_results(/*overlapped=*/true, /*drafts=*/true);
  EXPECT_GT(totals.speculation.accepted_tokens, 5000);
  EXPECT_GT(totals.overlapped_steps, 1000);
}

// With a draft model, no other kind of step overlaps.
TEST(RandomTraffic, GivesEachRequestItsSoloResultWithChainedSteps) {
  const EngineMetrics totals = expect_solo_results(/*overlapped=*/true, /*drafts=*/true,
                                                   /*recurrent=*/false, /*chained=*/true);
  EXPECT_GT(totals.speculation.accepted_tokens, 5000);
  EXPECT_GT(totals.overlapped_steps, 3000);
}

TEST(RandomTraffic, GivesEachRequestItsSoloResultWithRecurrentState) {
  expect_solo_results(/*overlapped=*/false, /*drafts=*/false, /*recurrent=*/true);
  const EngineMetrics totals =
      expect_solo_results(/*overlapped=*/true, /*drafts=*/true, /*recurrent=*/true);
  EXPECT_GT(totals.speculation.accepted_tokens, 5000);
  EXPECT_GT(totals.overlapped_steps, 1000);
}

}  // namespace
}  // namespace tacit::test
