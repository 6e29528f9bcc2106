#include "ranks/watch.h"

#include <poll.h>

#include <ctime>
#include <utility>

namespace tacit::ranks {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::chrono::nanoseconds processor_time(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Watch::Watch(std::span<const Peer> peers, std::chrono::seconds timeout,
             std::function<void(const Alarm&)> on_alarm, std::function<void()> on_beat)
    : peers_(peers),
      most_beats_(timeout / kBeat),
      on_alarm_(std::move(on_alarm)),
      on_beat_(std::move(on_beat)),
      silent_beats_(peers.size()),
      gone_(peers.size()),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Watch::tell(Alarm::Kind kind, const std::string& text) {
  send(encode(kind, text));
}

void Watch::send(const Message& message) {
  const std::scoped_lock lock(sending_);
  for (const Peer& peer : peers_) peer.watch.send(message);
}

void Watch::run(const std::stop_token& stop) {
  // A frozen peer must not hold this thread up for good.
  for (const Peer& peer : peers_) peer.watch.limit_waits(1s);
  while (!stop.stop_requested()) {
    const Clock::time_point next = Clock::now() + kBeat;
    for (Clock::time_point now = Clock::now(); now < next; now = Clock::now()) {
      listen(std::chrono::ceil<std::chrono::milliseconds>(next - now));
    }
    beat();
  }
}

void Watch::listen(std::chrono::milliseconds patience) {
  std::vector<pollfd> requests;
  requests.reserve(peers_.size());
  for (size_t i = 0; i < peers_.size(); ++i) {
    requests.push_back({.fd = gone_[i] ? -1 : peers_[i].watch.socket(), .events = POLLIN});
  }
  if (poll(requests.data(), requests.size(), static_cast<int>(patience.count())) <= 0) return;
  for (size_t i = 0; i < peers_.size(); ++i) {
    if (requests[i].revents == 0) continue;
    silent_beats_[i] = 0;
    const std::optional<Message> message = peers_[i].watch.receive();
    if (!message) {
      gone_[i] = true;
      on_alarm_({Alarm::Kind::kDied, &peers_[i]});
    } else if (!message->empty()) {
      Decoder decoder(*message);
      on_alarm_({decoder.take<Alarm::Kind>(), &peers_[i], decoder.take<std::string>()});
    }
  }
}

void Watch::beat() {
  send({});
  for (size_t i = 0; i < peers_.size(); ++i) {
    if (!gone_[i] && ++silent_beats_[i] == most_beats_ + 1) {
      on_alarm_({Alarm::Kind::kFroze, &peers_[i]});
    }
  }
  stalled_beats_ = stalls() ? stalled_beats_ + 1 : 0;
  if (stalled_beats_ == most_beats_) on_alarm_({Alarm::Kind::kStalled});
  on_beat_();
}

// Even waiting for another rank takes processor time. A deadlock, or a disk that has hung, does
// not.
bool Watch::stalls() {
  constexpr std::chrono::nanoseconds kMoreThanJitter = 200us;
  const std::chrono::nanoseconds worked =
      processor_time(CLOCK_PROCESS_CPUTIME_ID) - processor_time(CLOCK_THREAD_CPUTIME_ID);
  if (worked - worked_ < kMoreThanJitter) return busy_ > 0;
  worked_ = worked;
  return false;
}

}  // namespace tacit::ranks
