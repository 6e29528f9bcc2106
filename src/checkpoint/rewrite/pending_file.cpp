#include "checkpoint/rewrite/pending_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <string>
#include <utility>

#include "base/error.h"
#include "checkpoint/model_files.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// The only way to name an unnamed file without privileges is through this folder.
constexpr const char* kOpenFiles = "/proc/self/fd";

// Sets errno if it fails.
bool rename_unless_taken(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno != EINVAL && errno != ENOSYS) return false;
  // NFS, for one, cannot check and rename in one step.
  if (!is_present(to)) return rename(from.c_str(), to.c_str()) == 0;
  errno = EEXIST;
  return false;
}

}  // namespace

fs::path containing_folder(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

PendingFile::PendingFile(fs::path path) : path_(std::move(path)) {
  const fs::path folder = containing_folder(path_);
  hidden_path_ = folder / fmt::format(".tacit-{:08x}.partial", std::random_device()());
  if (access(kOpenFiles, X_OK) == 0) {
    descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor_ >= 0) return;
  }
  descriptor_ = open(hidden_path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  require(descriptor_ >= 0);
  has_hidden_name_ = true;
}

PendingFile::~PendingFile() {
  close(descriptor_);
  if (has_hidden_name_) unlink(hidden_path_.c_str());
}

void PendingFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    require(count >= 0);
    bytes.remove_prefix(count);
  }
}

void PendingFile::flush() {
  require(fsync(descriptor_) == 0);
}

void PendingFile::publish(bool overwrite) {
  if (!has_hidden_name_) {
    const std::string self = fmt::format("{}/{}", kOpenFiles, descriptor_);
    require(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, hidden_path_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    has_hidden_name_ = true;
  }
  require(overwrite ? rename(hidden_path_.c_str(), path_.c_str()) == 0
                    : rename_unless_taken(hidden_path_, path_));
  has_hidden_name_ = false;
}

void PendingFile::require(bool succeeded) const {
  if (!succeeded) fail("{}: {}", path_.string(), errno_text());
}

}  // namespace tacit
