#include "ranks/supervisor.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <utility>

#include "base/fatal.h"
#include "base/log.h"
#include "ranks/process.h"
#include "ranks/waiter.h"

namespace tacit::ranks {
namespace {

using namespace std::chrono_literals;
using Kind = Alarm::Kind;

// How long rank 0 gets to meet the same error or the same signal as a follower, and so to speak for
// all of them.
constexpr std::chrono::milliseconds kHeadStart = 250ms;

constexpr std::chrono::seconds kPartingTime = 3s;

std::atomic<bool> terminated = false;  // on a follower

std::string how_it_died(const Peer& peer) {
  if (peer.child == 0) return "has died, or its host cannot be reached";
  const std::optional<std::string> end = reap(peer.child, 200ms);
  return end ? "has died: it " + *end : "has died";
}

}  // namespace

void leave_signals_to_leader() {
  std::signal(SIGTERM, [](int /*signal*/) { terminated = true; });
  for (const int other : {SIGINT, SIGHUP, SIGPIPE}) std::signal(other, SIG_IGN);
}

Supervisor::Supervisor(std::span<const Peer> peers, Supervision supervision)
    : peers_(peers),
      supervision_(std::move(supervision)),
      leader_pid_(getppid()),
      watch_(peers, supervision_.timeout,
             std::bind_front(
                 supervision_.leads ? &Supervisor::on_leader_alarm : &Supervisor::on_follower_alarm,
                 this),
             [this] { pass_on_signal(); }) {}

void Supervisor::abort(const std::string& cause) {
  const std::string report = fmt::format("{}: {}", supervision_.own_name, cause);
  if (supervision_.leads) end_all(report);
  watch_.tell(Kind::kFailed, report);
  wait_for_exit();
}

void Supervisor::leave() {
  if (ending_.exchange(true)) wait_for_exit();
  if (supervision_.forked) return kill_followers();
  watch_.tell(Kind::kDismissed);
  finalize();
}

void Supervisor::on_leader_alarm(const Alarm& alarm) {
  if (alarm.kind == Kind::kFailed || alarm.kind == Kind::kSignalled) {
    std::this_thread::sleep_for(kHeadStart);
  }
  if (ending_ || (alarm.kind == Kind::kSignalled && supervision_.stopping())) return;
  end_all(describe(alarm));
}

void Supervisor::on_follower_alarm(const Alarm& alarm) {
  if (alarm.kind == Kind::kDismissed) {
    finalize();
    std::_Exit(EXIT_SUCCESS);
  }
  // A SIGKILL from the system is on its way, and the user has seen rank 0 end.
  if (alarm.kind == Kind::kDied && supervision_.forked) std::_Exit(EXIT_FAILURE);

  const std::string cause = describe(alarm);
  watch_.tell(Kind::kFailed, cause);
  if (alarm.kind == Kind::kStalled) return;
  if (supervision_.forked) {
    // If rank 0 was only stopped, it can tell its clients and the user, which ends this process.
    kill(leader_pid_, SIGCONT);
    std::this_thread::sleep_for(kPartingTime);
  }
  log::error("{}; exiting", cause);
  if (supervision_.forked) kill(leader_pid_, SIGKILL);
  std::_Exit(EXIT_FAILURE);
}

void Supervisor::pass_on_signal() {
  if (!terminated.exchange(false)) return;
  watch_.tell(Kind::kSignalled, supervision_.own_name + " was stopped by SIGTERM");
}

std::string Supervisor::describe(const Alarm& alarm) const {
  const int64_t seconds = supervision_.timeout.count();
  switch (alarm.kind) {
    case Kind::kDied:
      return fmt::format("{} {}", alarm.peer->name, how_it_died(*alarm.peer));
    case Kind::kFroze:
      return fmt::format("{} has frozen: no sign of life for {} s", alarm.peer->name, seconds);
    case Kind::kStalled:
      return fmt::format("{} has frozen: its step has made no progress for {} s",
                         supervision_.own_name, seconds);
    default:
      return alarm.text;
  }
}

void Supervisor::end_all(const std::string& cause) {
  if (ending_.exchange(true)) wait_for_exit();
  // So that they do not report rank 0's end as a second failure.
  if (!supervision_.forked) watch_.tell(Kind::kDismissed);
  die(cause);
}

// They hold nothing that needs saving, and this reaches a frozen one too.
void Supervisor::kill_followers() const {
  using Clock = std::chrono::steady_clock;
  for (const Peer& follower : peers_) kill(follower.child, SIGKILL);
  const Clock::time_point deadline = Clock::now() + kPartingTime;
  for (const Peer& follower : peers_) {
    reap(follower.child, std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()));
  }
}

// mpirun counts a rank that has not finalised as failed. That takes all of them, so it may not end.
void Supervisor::finalize() const {
  std::packaged_task<void()> task(supervision_.finalize);
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  done.wait_for(kPartingTime);
}

}  // namespace tacit::ranks
