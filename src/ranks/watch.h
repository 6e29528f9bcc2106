#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "ranks/link.h"

namespace tacit::ranks {

// What a Watch has learnt.
struct Alarm {
  enum class Kind {
    kDied,       // the peer's link has closed
    kFroze,      // the peer has been silent for the whole timeout
    kStalled,    // this process has been in a step for as long without using a processor
    kFailed,     // the peer has called tell() with this kind and the next two
    kSignalled,  // the peer has had a SIGTERM
    kDismissed,  // rank 0 is leaving
  };

  Kind kind = Kind::kDied;
  const Peer* peer = nullptr;  // null for kStalled
  std::string text;
};

// A thread that trades heartbeats with a rank's peers. It is independent of the thread that does
// the work, so a long step or load is no freeze. It counts beats and not the time, so neither is a
// pause of all ranks together.
class Watch {
 public:
  static constexpr std::chrono::milliseconds kBeat{500};

  // While one lives, the process is in a step.
  class Busy {
   public:
    explicit Busy(Watch& watch) : watch_(watch) { ++watch_.busy_; }
    ~Busy() { --watch_.busy_; }
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;

   private:
    Watch& watch_;
  };

  // `peers` must outlive the watch. Both functions are called on its thread, `on_beat` at each
  // beat.
  Watch(std::span<const Peer> peers, std::chrono::seconds timeout,
        std::function<void(const Alarm&)> on_alarm, std::function<void()> on_beat);

  // Raises an alarm at every peer. Any thread may call it.
  void tell(Alarm::Kind kind, const std::string& text = {});

 private:
  void run(const std::stop_token& stop);
  void listen(std::chrono::milliseconds patience);
  void beat();
  bool stalls();
  void send(const Message& message);

  std::span<const Peer> peers_;
  int64_t most_beats_;
  std::function<void(const Alarm&)> on_alarm_;
  std::function<void()> on_beat_;

  // Only the thread uses these.
  std::vector<int64_t> silent_beats_;  // per peer
  std::vector<bool> gone_;             // per peer
  int64_t stalled_beats_ = 0;
  std::chrono::nanoseconds worked_{};  // the other threads' processor time, when it last grew

  std::atomic<int> busy_ = 0;
  std::mutex sending_;
  std::jthread thread_;
};

}  // namespace tacit::ranks
