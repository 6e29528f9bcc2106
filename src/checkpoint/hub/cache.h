#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace tacit {

// One repository's part of the cache, laid out as huggingface_hub does it:
//   models--OWNER--NAME/refs/main               the commit
//   models--OWNER--NAME/blobs/ETAG              a file's contents
//   models--OWNER--NAME/snapshots/COMMIT/PATH   a relative link to the blob
//   .locks/models--OWNER--NAME/ETAG.lock
// A failure is a std::filesystem::filesystem_error or an Error.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& root, std::string repository);

  std::filesystem::path blobs() const { return folder_ / "blobs"; }
  std::filesystem::path lock_file(const std::string& etag) const {
    return locks_ / (etag + ".lock");
  }
  std::filesystem::path snapshot(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
  }

  // That of the main branch first, then the newest first.
  std::vector<std::filesystem::path> snapshots() const;

  void link(const std::string& commit, const std::string& path, const std::string& etag) const;
  void set_main(const std::string& commit) const;

 private:
  std::string main_commit() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// The paths within a snapshot whose contents are present.
std::set<std::string> files_in_snapshot(const std::filesystem::path& snapshot);

}  // namespace tacit
