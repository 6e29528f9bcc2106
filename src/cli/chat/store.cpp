#include "cli/chat/store.h"

#include <fmt/chrono.h>

#include <cstdlib>
#include <ctime>
#include <system_error>

#include "base/error.h"
#include "chat/random_id.h"

namespace tacit::terminal {
namespace {

namespace fs = std::filesystem;

fs::path new_path() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return state_folder() / "chats" /
         fmt::format("{:%Y-%m-%d-%H%M%S}-{}.json", local, random_id("").substr(0, 6));
}

}  // namespace

fs::path state_folder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && state[0] == '/') return fs::path(state) / "tacit";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr && home[0] != '\0' ? home : ".") / ".local/state/tacit";
}

Store::Store(const std::optional<fs::path>& chosen, const std::optional<Resumed>& resumed) {
  std::error_code ignored;
  const bool can_continue = resumed && fs::is_regular_file(resumed->path, ignored);  // not a pipe
  path_ = chosen ? *chosen : can_continue ? resumed->path : new_path();
  if (can_continue && (path_ == resumed->path || fs::equivalent(path_, resumed->path, ignored))) {
    stamp_ = resumed->stamp;
  } else if (stamp_of(path_)) {
    fail("{} exists: give it to --resume to go on with it, or save to another file",
         path_.string());
  }
}

void Store::save(std::string_view conversation) {
  const WriteLock lock(path_);
  if (const auto stamp = stamp_of(path_); stamp && !(stamp_ && stamp->looks_like(*stamp_))) {
    fail("{} has been changed by another program", path_.string());
  }
  write_atomically(path_, conversation);
  stamp_ = stamp_of(path_);
  has_saved_ = true;
}

void Store::move_aside() {
  path_ = new_path();
  stamp_.reset();
  has_saved_ = false;
}

fs::path Store::save_handoff(std::string_view handoff) const {
  const WriteLock lock(path_);
  for (int number = 1;; ++number) {
    fs::path path = fs::path(path_).replace_extension(fmt::format("handoff-{}.md", number));
    if (stamp_of(path)) continue;
    write_atomically(path, handoff);
    return path;
  }
}

}  // namespace tacit::terminal
