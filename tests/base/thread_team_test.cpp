#include "base/thread_team.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <set>

#include "support/errors.h"

namespace tacit::test {
namespace {

using ::testing::Each;
using ::testing::SizeIs;

TEST(Topology, DefaultsToPhysicalCoresWithinTheQuota) {
  EXPECT_EQ(Topology::synthetic("node:2 core:32 pu:2")->default_threads(), 64);
  EXPECT_EQ(Topology::synthetic("node:2 core:32 pu:2", 6.5)->default_threads(), 6);
  EXPECT_EQ(Topology::synthetic("core:4 pu:1", 0.5)->default_threads(), 1);
}

TEST(Topology, PinsAFullTeamToOneCoreEach) {
  const auto places = Topology::synthetic("node:2 core:32 pu:2")->place_threads(64);
  ASSERT_THAT(places, SizeIs(64));
  std::set<int> processors;
  for (int thread = 0; thread < 64; ++thread) {
    EXPECT_EQ(places[thread].node, thread / 32);
    EXPECT_THAT(places[thread].processors, SizeIs(2));
    processors.insert(places[thread].processors.begin(), places[thread].processors.end());
  }
  EXPECT_THAT(processors, SizeIs(128));
}

TEST(Topology, SpreadsOtherTeamsOverTheNodes) {
  const auto topology = Topology::synthetic("node:4 core:2 pu:1");
  for (const int threads : {1, 3, 6, 20}) {
    const auto places = topology->place_threads(threads);
    ASSERT_THAT(places, SizeIs(threads));
    EXPECT_EQ(places.back().node + 1, std::min(threads, 4));
    EXPECT_THAT(places.back().processors, SizeIs(2));
  }
}

TEST(ThreadTeam, RunsEveryUnitOnce) {
  for (const int threads : {1, 2, 9}) {
    ThreadTeam team(threads, Topology::synthetic("node:3 core:3 pu:1"));
    for (int64_t units = 0; units < 300; ++units) {
      std::vector<int> runs(units);
      team.for_ranges(
          units,
          [&](Range range, int /*thread*/) {
            for (int64_t unit = range.begin; unit < range.end; ++unit) ++runs[unit];
          },
          1 + units % 3);
      ASSERT_THAT(runs, Each(1));
    }
  }
}

TEST(ThreadTeam, ThreadsHelpAnotherNodeOnlyAfterTheirOwn) {
  ThreadTeam team(4, Topology::synthetic("node:2 core:2 pu:1"));
  std::vector<std::vector<bool>> went_abroad(4);
  std::vector<int64_t> units_done(4);
  team.for_node_ranges([](int node) { return node == 0 ? 1000 : 10; },
                       [&](int node, Range range, int thread) {
                         went_abroad[thread].push_back(node != team.node_of(thread));
                         units_done[thread] += range.size();
                         std::this_thread::yield();
                       });
  EXPECT_EQ(std::reduce(units_done.begin(), units_done.end()), 1010);
  for (const auto& history : went_abroad) {
    EXPECT_TRUE(std::is_sorted(history.begin(), history.end()));
  }
}

TEST(ThreadTeam, WakesAfterSleeping) {
  ThreadTeam team(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  // Each unit waits for the other, so the loop ends only if both threads take part.
  std::atomic<int> arrived = 0;
  team.for_ranges(2, [&](Range /*range*/, int /*thread*/) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, 2);
}

TEST(ThreadTeam, PassesOnAnExceptionAndStaysUsable) {
  ThreadTeam team(3);
  EXPECT_THAT([&] { team.for_ranges(50, [](Range, int) { fail("no luck"); }); },
              fails_with("no luck"));
  std::atomic<int64_t> done = 0;
  team.for_ranges(50, [&](Range range, int /*thread*/) { done += range.size(); });
  EXPECT_EQ(done, 50);
}

}  // namespace
}  // namespace tacit::test
