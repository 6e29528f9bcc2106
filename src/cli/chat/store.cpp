#include "cli/chat/store.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <system_error>

#include "base/error.h"
#include "chat/random_id.h"

namespace tacit::terminal {
namespace {

namespace fs = std::filesystem;

// Differs once the file has been written or replaced. Empty if there is none.
std::string stamp_of(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

fs::path new_path() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return state_folder() / "chats" /
         fmt::format("{:%Y-%m-%d-%H%M%S}-{}.json", local, random_id("").substr(0, 6));
}

bool write_and_sync(int descriptor, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t count = write(descriptor, contents.data(), contents.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) contents.remove_prefix(count);
  }
  return fsync(descriptor) == 0;
}

}  // namespace

fs::path state_folder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && state[0] == '/') return fs::path(state) / "tacit";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr && home[0] != '\0' ? home : ".") / ".local/state/tacit";
}

void write_atomically(const fs::path& path, std::string_view contents) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path), error);  // a link stays one
  if (!error) fs::create_directories(target.parent_path(), error);
  if (error) fail("cannot write {}: {}", path.string(), error.message());

  std::string temporary = (target.parent_path() / ".tacit-XXXXXX").string();
  const int descriptor = mkostemp(temporary.data(), O_CLOEXEC);
  if (descriptor < 0) fail("cannot write {}: {}", path.string(), errno_text());
  const bool is_written =
      write_and_sync(descriptor, contents) && rename(temporary.c_str(), target.c_str()) == 0;
  const std::string cause = errno_text();
  close(descriptor);
  if (!is_written) {
    unlink(temporary.c_str());
    fail("cannot write {}: {}", path.string(), cause);
  }
  if (const int folder = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

Store::Store(const std::optional<fs::path>& chosen, const std::optional<fs::path>& resumed) {
  std::error_code ignored;
  const bool can_continue = resumed && fs::is_regular_file(*resumed, ignored);  // not a pipe
  path_ = chosen ? *chosen : can_continue ? *resumed : new_path();
  stamp_ = stamp_of(path_);
  if (!stamp_.empty() && !(can_continue && fs::equivalent(path_, *resumed, ignored))) {
    fail("{} exists: give it to --resume to go on with it, or save to another file",
         path_.string());
  }
}

void Store::save(std::string_view conversation) {
  if (const std::string stamp = stamp_of(path_); !stamp.empty() && stamp != stamp_) {
    fail("{} has been changed by another program", path_.string());
  }
  write_atomically(path_, conversation);
  stamp_ = stamp_of(path_);
  has_saved_ = true;
}

void Store::move_aside() {
  path_ = new_path();
  stamp_.clear();
  has_saved_ = false;
}

fs::path Store::save_handoff(std::string_view handoff) const {
  for (int number = 1;; ++number) {
    fs::path path = fs::path(path_).replace_extension(fmt::format("handoff-{}.md", number));
    if (!stamp_of(path).empty()) continue;
    write_atomically(path, handoff);
    return path;
  }
}

}  // namespace tacit::terminal
