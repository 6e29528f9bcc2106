#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/hub/settings.h"

namespace tacit {

struct HubFile {
  std::string path;  // stays inside the repository
  int64_t size = 0;
  std::string etag;  // the SHA-256 of a large file, git's SHA-1 of a small one; not yet checked
};

// What becomes one file of the cache: a file of the hub, or NAME.gguf.part1ofN to
// NAME.gguf.partNofN end to end.
struct Blob {
  std::vector<HubFile> parts;

  int64_t size() const;
};

// The files of one commit, which therefore belong together.
class HubListing {
 public:
  HubListing(std::string commit, std::vector<HubFile> files);

  const std::string& commit() const { return commit_; }
  const std::vector<HubFile>& files() const { return files_; }

  // By their paths in a snapshot.
  const std::map<std::string, Blob>& blobs() const { return blobs_; }
  std::set<std::string> paths() const;

 private:
  std::string commit_;
  std::vector<HubFile> files_;
  std::map<std::string, Blob> blobs_;
};

// The commit that a branch, a tag or a commit stands for now.
std::string find_commit(const HubSettings& settings, const std::string& repository,
                        const std::string& revision);

HubListing list_commit(const HubSettings& settings, const std::string& repository,
                       const std::string& commit);

// Whether `text` is lower-case hexadecimal of the length of a SHA-1 or a SHA-256.
bool is_hash(std::string_view text);

// Whether `path` is relative, and leads neither up nor to its own folder.
bool stays_inside(std::string_view path);

}  // namespace tacit
