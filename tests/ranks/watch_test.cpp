#include "ranks/watch.h"

#include <gmock/gmock.h>

#include <array>
#include <future>

namespace tacit::ranks {
namespace {

using namespace std::chrono_literals;
using Kind = Alarm::Kind;

// A watch, and the far end of its one link.
class Watching : public ::testing::Test {
 protected:
  Watching() { std::tie(peers[0].watch, far[0].watch) = Link::pair(); }

  Watch start(std::chrono::seconds timeout) {
    const auto on_alarm = [this](const Alarm& alarm) {
      std::call_once(once, [&] { first_alarm.set_value(alarm); });
    };
    return {peers, timeout, on_alarm, [] {}};
  }

  std::array<Peer, 1> peers;
  std::array<Peer, 1> far;
  std::once_flag once;
  std::promise<Alarm> first_alarm;
};

TEST_F(Watching, ASilentPeerHasFrozen) {
  const Watch watch = start(1s);
  EXPECT_EQ(first_alarm.get_future().get().kind, Kind::kFroze);
}

TEST_F(Watching, APeerThatClosesItsLinkHasDied) {
  const Watch watch = start(3600s);
  far[0].watch.close();
  EXPECT_EQ(first_alarm.get_future().get().kind, Kind::kDied);
}

TEST_F(Watching, APeersWordsArrive) {
  const Watch watch = start(3600s);
  Watch other(far, 3600s, [](const Alarm& /*alarm*/) {}, [] {});
  other.tell(Kind::kFailed, "no memory");
  const Alarm alarm = first_alarm.get_future().get();
  EXPECT_EQ(alarm.kind, Kind::kFailed);
  EXPECT_EQ(alarm.text, "no memory");
}

TEST(Watch, AStepThatWorksMayBeLongButOneThatSleepsHasStalled) {
  std::promise<void> stall;
  const std::future<void> stalled = stall.get_future();
  std::once_flag once;
  std::atomic<int> beats = 0;
  const auto on_alarm = [&](const Alarm& alarm) {
    EXPECT_EQ(alarm.kind, Kind::kStalled);
    std::call_once(once, [&] { stall.set_value(); });
  };
  Watch watch({}, 1s, on_alarm, [&] { ++beats; });
  const Watch::Busy busy(watch);
  while (beats < 3) {
    // A long step.
  }
  EXPECT_EQ(stalled.wait_for(0s), std::future_status::timeout);
  stalled.wait();
}

}  // namespace
}  // namespace tacit::ranks
