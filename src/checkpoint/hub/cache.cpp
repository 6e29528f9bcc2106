#include "checkpoint/hub/cache.h"

#include <algorithm>
#include <fstream>
#include <random>
#include <utility>

#include "base/error.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// Where to prepare a file before renaming it into place, so that no other process sees half of it.
fs::path temporary_in(const fs::path& folder) {
  return folder / fmt::format(".tmp-{:08x}", std::random_device()());
}

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& root, std::string repository) {
  const std::string name = "models--" + repository.replace(repository.find('/'), 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::vector<fs::path> RepositoryCache::snapshots() const {
  std::vector<fs::path> folders;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", absent)) {
    if (entry.is_directory()) folders.push_back(entry.path());
  }
  const std::string main = main_commit();
  std::ranges::sort(folders, std::greater{}, [&](const fs::path& folder) {
    return std::pair(folder.filename() == main, fs::last_write_time(folder));
  });
  return folders;
}

void RepositoryCache::link(const std::string& commit, const std::string& path,
                           const std::string& etag) const {
  const fs::path name = snapshot(commit) / path;
  const fs::path temporary = temporary_in(folder_);
  fs::create_directories(name.parent_path());
  fs::create_symlink((blobs() / etag).lexically_relative(name.parent_path()), temporary);
  fs::rename(temporary, name);
}

void RepositoryCache::set_main(const std::string& commit) const {
  if (main_commit() == commit) return;  // the cache may be read-only
  const fs::path temporary = temporary_in(folder_);
  fs::create_directories(folder_ / "refs");
  if (!(std::ofstream(temporary) << commit << std::flush)) {
    fail("{}: {}", temporary.string(), errno_text());
  }
  fs::rename(temporary, folder_ / "refs" / "main");
}

std::string RepositoryCache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs" / "main") >> commit;
  return commit;
}

std::set<std::string> files_in_snapshot(const fs::path& snapshot) {
  std::set<std::string> paths;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot)) {
    if (entry.is_regular_file()) paths.insert(entry.path().lexically_relative(snapshot));
  }
  return paths;
}

}  // namespace tacit
