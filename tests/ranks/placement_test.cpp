#include "ranks/placement.h"

#include <gmock/gmock.h>

namespace tacit::ranks {
namespace {

using ::testing::ElementsAre;

std::vector<Seat> seats(int count) {
  std::vector<Seat> all(count, {.machine = "m", .host = "h"});
  return all;
}

std::vector<std::string> layout(const std::vector<Seat>& all, const Topology& topology) {
  std::vector<std::string> lines;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const Placement placement = place(all, rank, topology, 0);
    lines.push_back(std::to_string(placement.threads) + " on " + describe(all[rank], placement));
  }
  return lines;
}

const Topology& two_nodes() {
  static const auto topology = Topology::synthetic("node:2 core:4 pu:2");
  return *topology;
}

TEST(Placement, RanksTakeANodeEachOrEqualPartsOfOne) {
  EXPECT_THAT(layout(seats(2), two_nodes()),
              ElementsAre("4 on processors 0-7", "4 on processors 8-15"));
  EXPECT_THAT(layout(seats(3), two_nodes()),
              ElementsAre("2 on processors 0-3", "3 on processors 4-9", "3 on processors 10-15"));
  EXPECT_THAT(layout(seats(4), two_nodes()),
              ElementsAre("2 on processors 0-3", "2 on processors 4-7", "2 on processors 8-11",
                          "2 on processors 12-15"));
}

TEST(Placement, ARankKeepsToTheNodeOfItsCard) {
  std::vector<Seat> all = seats(3);
  all[0].card = "a";
  all[1].card = "b";
  all[2].card = "c";
  all[0].card_node = all[2].card_node = 1;
  all[1].card_node = 0;
  EXPECT_THAT(layout(all, two_nodes()),
              ElementsAre("2 on processors 8-11, GPU a", "4 on processors 0-7, GPU b",
                          "2 on processors 12-15, GPU c"));
  all[2].card = "a";
  EXPECT_EQ(place(all, 0, two_nodes(), 0).card_taken_by, std::nullopt);
  EXPECT_EQ(place(all, 2, two_nodes(), 0).card_taken_by, 0);
}

TEST(Placement, RanksWithTooFewCardsSpreadOverTheNodes) {
  std::vector<Seat> all = seats(2);
  all[0].card = all[1].card = "a";
  all[0].card_node = all[1].card_node = 0;
  EXPECT_EQ(layout(all, two_nodes()).back(), "4 on processors 8-15");
}

TEST(Placement, ContainersShareTheirMachineButNotTheirFiles) {
  std::vector<Seat> all = seats(4);
  all[2].host = "container";
  all[3].machine = "other";
  const Placement second = place(all, 1, two_nodes(), 0);
  EXPECT_EQ(second.ranks_on_machine, 3);
  EXPECT_EQ(second.ranks_on_host, 2);
  EXPECT_FALSE(second.first_on_host);
  EXPECT_TRUE(place(all, 2, two_nodes(), 0).first_on_host);
  EXPECT_EQ(layout(all, two_nodes()).back(), "8 on processors 0-15");
}

TEST(Placement, RanksThatTheUserHasBoundApartKeepWhatTheyHave) {
  std::vector<Seat> all = seats(2);
  all[1].processors = {16};
  EXPECT_EQ(layout(all, two_nodes()).front(), "8 on processors 0-15");
}

TEST(Placement, TooFewProcessorsMakeACrowd) {
  EXPECT_EQ(place(seats(8), 0, two_nodes(), 0).crowding, Crowding::kRoomy);
  EXPECT_EQ(place(seats(8), 0, two_nodes(), 2).crowding, Crowding::kCrowded);
  EXPECT_EQ(place(seats(9), 0, two_nodes(), 0).crowding, Crowding::kCrowded);
  EXPECT_EQ(layout(seats(9), two_nodes()).back(), "1 on processors 0-15");

  const auto rationed = Topology::synthetic("node:2 core:4 pu:2", 3.0);
  EXPECT_EQ(place(seats(2), 0, *rationed, 0).threads, 1);
  EXPECT_EQ(place(seats(2), 0, *rationed, 0).crowding, Crowding::kRoomy);
  EXPECT_EQ(place(seats(4), 0, *rationed, 0).crowding, Crowding::kCrowded);
}

}  // namespace
}  // namespace tacit::ranks
