#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <span>
#include <string>

#include "ranks/watch.h"

namespace tacit::ranks {

struct Supervision {
  std::string own_name;
  bool leads = false;
  bool forked = false;  // rank 0 has started the others, and mpirun has not
  std::chrono::seconds timeout{};

  // Whether rank 0 has been asked to stop, which excuses a signal to a follower.
  std::function<bool()> stopping;

  // Finalises MPI, under mpirun.
  std::function<void()> finalize;
};

// Sees to it that all ranks end together, and that the user is told why once. If a follower fails,
// dies or freezes, rank 0 ends through die(), naming it. Followers end when rank 0 does.
class Supervisor {
 public:
  // `peers` must outlive it.
  Supervisor(std::span<const Peer> peers, Supervision supervision);

  Watch& watch() { return watch_; }

  // Ends all ranks, with an error that names this one.
  [[noreturn]] void abort(const std::string& cause);

  // On rank 0: ends the followers, and waits for them a few seconds at most.
  void leave();

 private:
  void on_leader_alarm(const Alarm& alarm);
  void on_follower_alarm(const Alarm& alarm);
  void pass_on_signal();
  std::string describe(const Alarm& alarm) const;
  [[noreturn]] void end_all(const std::string& cause);
  void kill_followers() const;
  void finalize() const;

  std::span<const Peer> peers_;
  Supervision supervision_;
  int leader_pid_;                    // on a forked follower
  std::atomic<bool> ending_ = false;  // on rank 0: the first to set it tells the user
  Watch watch_;
};

// Ctrl-C, systemd and pkill signal every rank, and rank 0 may still need the others to finish its
// requests. After this call, a follower ignores the terminal's signals, and only reports a SIGTERM.
void leave_signals_to_leader();

}  // namespace tacit::ranks
