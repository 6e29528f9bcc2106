// The allocator, the prefix tree and defragmentation.

#include <gmock/gmock.h>

#include <numeric>

#include "engine/defragmenter.h"
#include "engine/simulation.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;

constexpr SchedulerLimits kCacheLimits{.pages = 8, .sequences = 4, .rows = 40, .output_rows = 4};

GenerationRequest next_turn(const Outcome& outcome) {
  GenerationRequest request = outcome.request;
  request.prompt.insert(request.prompt.end(), outcome.reply.begin(), outcome.reply.end());
  request.prompt.insert(request.prompt.end(), {7, 8, 9});
  return request;
}

TEST(PageAllocator, HandsOutFewSortedRuns) {
  PageAllocator allocator(14);
  allocator.take(14);
  for (const int32_t page : {9, 0, 11, 4, 10, 3, 8, 13}) allocator.give_back(page);
  EXPECT_EQ(allocator.find_run(2), 3);
  EXPECT_EQ(allocator.find_run(5), std::nullopt);
  EXPECT_THAT(allocator.take(6, 12), ElementsAre(13, 0, 8, 9, 10, 11));
  EXPECT_TRUE(allocator.accounts_for({0, 1, 2, 5, 6, 7, 8, 9, 10, 11, 12, 13}));
  EXPECT_FALSE(allocator.accounts_for({1, 1, 2, 5, 6, 7, 8, 9, 10, 11, 12, 13}));
  EXPECT_FALSE(allocator.accounts_for({0, 1}));
}

TEST(PoolTally, GroupsThePagesOfALargePoolIntoFewCells) {
  constexpr int32_t kPages = 10'000'001;
  PoolTally tally(kPages);
  tally.add(0, {.held = 1});
  tally.add(1, {.idle = 1});
  tally.add(kPages - 1, {.held = 1});
  const PoolMap map = tally.map();
  EXPECT_EQ(std::ssize(map.cells), PoolMap::kMaxCells);
  EXPECT_EQ(divide_up(map.pages, map.pages_per_cell), PoolMap::kMaxCells);
  EXPECT_EQ(map.cells.front(), (PoolMap::Cell{.held = 1, .idle = 1}));
  EXPECT_EQ(map.cells.back(), (PoolMap::Cell{.held = 1}));
}

TEST(PrefixCache, MapsHeldIdleAndFreePages) {
  Simulation simulation(kCacheLimits, {.defrag = Defrag::kOff});
  simulation.serve(request_of(40, 1, 1));
  simulation.add(request_of(20, 5, 2));
  simulation.step();
  constexpr PoolMap::Cell kHeld{.held = 1};
  constexpr PoolMap::Cell kIdle{.idle = 1};
  constexpr PoolMap::Cell kFree;
  EXPECT_THAT(simulation.cache.map().cells,
              ElementsAre(kIdle, kIdle, kIdle, kHeld, kHeld, kFree, kFree, kFree));
}

TEST(PrefixCache, IsExactToTheToken) {
  for (const int64_t changed : {0, 1, 15, 16, 17, 32, 39}) {
    Simulation simulation(kCacheLimits);
    GenerationRequest request = request_of(40, 3);
    const Outcome first = simulation.serve(request);
    request.prompt[changed] = 2;
    EXPECT_EQ(simulation.serve(request).cached_tokens, changed);
    // The reply's last token was never fed to the model.
    EXPECT_EQ(simulation.serve(next_turn(first)).cached_tokens, 42) << "the original is unharmed";
  }
}

TEST(PrefixCache, SharesNothingBetweenScopes) {
  const CacheScope key = CacheScope().narrowed("key");
  for (const bool at_once : {false, true}) {
    Simulation simulation({.pages = 16, .sequences = 4, .rows = 40, .output_rows = 4});
    for (const int64_t cached : {0, 39}) {
      const size_t first = simulation.outcomes.size();
      for (const CacheScope& scope : {CacheScope(), key, key.narrowed("salt")}) {
        simulation.add({.prompt = std::vector<TokenId>(40), .scope = scope, .max_tokens = 2});
        if (!at_once) simulation.drain();
      }
      if (at_once) {
        simulation.step();
        EXPECT_EQ(simulation.scheduler.waiting(), 0) << "none waits for another's prefix";
      }
      simulation.drain();
      for (const Outcome& outcome : std::span(simulation.outcomes).subspan(first)) {
        expect_as_if_alone(outcome);
        EXPECT_EQ(outcome.cached_tokens, cached);
      }
      EXPECT_EQ(simulation.cache.free_pages(), 16 - 3 * 3);
    }
  }
}

TEST(PrefixCache, EvictsTheEndOfTheLeastRecentlyUsedPrefix) {
  Simulation simulation(kCacheLimits);
  const GenerationRequest a = request_of(40, 1, 1);
  const GenerationRequest b = request_of(40, 1, 2);
  simulation.serve(a);
  simulation.serve(b);
  EXPECT_EQ(simulation.serve(a).cached_tokens, 39);
  simulation.serve(request_of(40, 1, 3));
  EXPECT_EQ(simulation.cache.find({}, a.prompt).size, 40);
  EXPECT_EQ(simulation.cache.find({}, b.prompt).size, 32);
}

TEST(PrefixCache, ServesARequestThatFillsThePoolFromItself) {
  Simulation simulation(kCacheLimits);
  simulation.serve(request_of(127, 1));
  EXPECT_EQ(simulation.serve(request_of(127, 1)).cached_tokens, 126);
}

TEST(PrefixCache, RunsEveryRowOfAScoredPromptAndKeepsOneCopy) {
  Simulation simulation(kCacheLimits);
  GenerationRequest request = request_of(40, 1);
  simulation.serve(request);
  request.score_prompt = true;
  EXPECT_EQ(simulation.serve(request).cached_tokens, 0);
  EXPECT_EQ(simulation.cache.free_pages(), kCacheLimits.pages - 3);
}

TEST(PrefixCache, ForgetsWhatMayHaveMadeLogitsNotFinite) {
  Simulation simulation(kCacheLimits);
  simulation.serve(request_of(32, 1));

  // The fault lies in a chunk without logits, whose request then leaves.
  const RequestId cancelled = simulation.add(request_of(100, 1));
  simulation.executor.faulty = true;
  simulation.step();
  simulation.executor.faulty = false;
  simulation.cancel(cancelled);

  const RequestId victim = simulation.add(request_of(40, 1));
  simulation.drain();
  EXPECT_TRUE(simulation.outcomes[victim].failed);
  EXPECT_EQ(simulation.serve(request_of(100, 1)).cached_tokens, 32);
}

TEST(PrefixCache, KeepsNothingOfAFailedStep) {
  Simulation simulation(kCacheLimits);
  simulation.add(request_of(100, 1));
  simulation.step();
  simulation.fail_step();
  EXPECT_EQ(simulation.serve(request_of(100, 1)).cached_tokens, 40);
}

TEST(PrefixCache, HoldsAndEvictsAChainOfAMillionTokens) {
  std::vector<TokenId> tokens(1 << 20);
  const SchedulerLimits limits{.pages = pages_for(std::ssize(tokens))};
  FakeExecutor memory(limits);
  PrefixCache cache(limits.pages, {}, memory);
  for (const TokenId first : {0, 1}) {
    std::iota(tokens.begin(), tokens.end(), first);
    PageTable table = cache.open(cache.find({}, tokens), tokens, 0).value();
    EXPECT_EQ(table.size, 0);
    cache.commit(table, tokens, true);
    cache.shrink(table, 0);
    EXPECT_EQ(cache.find({}, tokens).size, std::ssize(tokens));
  }
}

// Returns the fragmentation of the last step of four streams that grow side by side.
double fragmentation_after_decoding(Simulation& simulation) {
  for (TokenId stream = 0; stream < 4; ++stream) simulation.add(request_of(1, 512, stream));
  Step last;
  while (!simulation.scheduler.idle()) last = simulation.step();
  return fragmentation(last);
}

TEST(Defragmentation, TierZeroKeepsStreamsFromInterleaving) {
  const SchedulerLimits limits{.pages = 1024, .sequences = 4, .rows = 4, .output_rows = 4};
  Simulation off(limits, {.defrag = Defrag::kOff});
  EXPECT_GT(fragmentation_after_decoding(off), 0.9);
  Simulation runs(limits, {.defrag = Defrag::kRuns});
  EXPECT_LT(fragmentation_after_decoding(runs), 0.07);
}

TEST(Defragmentation, TierOneGathersSharedPagesAndDisplacesIdleOnes) {
  Simulation simulation({.pages = 64, .sequences = 4, .rows = 600, .output_rows = 4},
                        {.defrag = Defrag::kOff});
  // Two prefixes on alternate pages, and a third that fills the rest of the pool.
  simulation.add(request_of(1, 256, 1));
  simulation.add(request_of(1, 256, 2));
  simulation.drain();
  simulation.serve(request_of(480, 1, 3));
  const GenerationRequest shared = next_turn(simulation.outcomes[0]);
  simulation.add({.prompt = shared.prompt, .max_tokens = 4});
  simulation.add({.prompt = shared.prompt, .max_tokens = 4});
  EXPECT_GT(fragmentation(simulation.step()), 0.8);

  EXPECT_EQ(gather_pages(simulation.cache, simulation.scheduler.tables()), kRunPages);
  EXPECT_EQ(gather_pages(simulation.cache, simulation.scheduler.tables()), 0);
  EXPECT_LT(fragmentation(simulation.step()), 0.1);
  simulation.drain();
  EXPECT_EQ(simulation.serve(request_of(480, 1, 3)).cached_tokens, 479);
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
}

TEST(Defragmentation, AMovedPageKeepsWhatAStepInFlightHasWrittenPastItsEnd) {
  Simulation simulation({.pages = 2, .sequences = 1, .rows = 1, .output_rows = 1});
  PageTable table;
  simulation.cache.grow(table, 1);
  const std::vector written(kPageSlots * simulation.executor.slot_bytes(), std::byte{7});
  simulation.executor.import_slots(table.slot(0), written);

  simulation.cache.move(*table.pages[0], 1 - table.pages[0]->place);
  std::vector<std::byte> moved(written.size());
  simulation.executor.export_slots(table.slot(0), moved);
  EXPECT_EQ(moved, written);
}

}  // namespace
}  // namespace tacit::test
