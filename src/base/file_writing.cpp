#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/files.h"

namespace tacit {
namespace {

constexpr std::chrono::seconds kLockPatience{5};

// The file that `path` leads to, so that a link stays one. Makes its folder.
std::filesystem::path prepare_target(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  if (!error) std::filesystem::create_directories(target.parent_path(), error);
  if (error) fail("cannot write {}: {}", path.string(), error.message());
  return target;
}

int open_folder_of(const std::filesystem::path& target) {
  return open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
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

void write_atomically(const std::filesystem::path& path, std::string_view contents) {
  const std::filesystem::path target = prepare_target(path);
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
  if (const int folder = open_folder_of(target); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

// The folder is what is locked, since each write replaces the file. A file system that has no locks
// must still be writable, so only a lock that is held counts as a failure.
WriteLock::WriteLock(const std::filesystem::path& file)
    : folder_(open_folder_of(prepare_target(file))) {
  if (folder_ < 0) fail("cannot write {}: {}", file.string(), errno_text());
  const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
  while (flock(folder_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (std::chrono::steady_clock::now() > deadline) {
      close(folder_);
      fail("cannot write {}: another program keeps its folder locked", file.string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

WriteLock::~WriteLock() {
  close(folder_);
}

}  // namespace tacit
