#include "checkpoint/hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/name.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// Where to prepare a file before renaming it into place, so that no other process sees half of it.
fs::path temporary_in(const fs::path& folder) {
  return folder / fmt::format(".tmp-{:08x}", std::random_device()());
}

std::string commit_in(const fs::path& reference) {
  std::string commit;
  std::ifstream(reference) >> commit;
  return commit;
}

// Follows no link.
void remove_if_only_folders(const fs::path& folder) {
  if (!fs::is_directory(fs::symlink_status(folder))) return;
  for (const auto& entry : fs::directory_iterator(folder)) remove_if_only_folders(entry.path());
  rmdir(folder.c_str());
}

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& root, std::string repository) {
  const std::string name = "models--" + repository.replace(repository.find('/'), 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::vector<std::string> RepositoryCache::commits_of(const std::string& revision) const {
  const std::string present = is_hash(revision) ? revision : commit_in(folder_ / "refs" / revision);
  std::vector<std::string> commits;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", absent)) {
    const std::string commit = entry.path().filename();
    if (!entry.is_directory()) continue;
    if (commit == present || fs::exists(listing_file(revision, commit), absent) ||
        (revision == kMainBranch && !has_known_origin(commit))) {
      commits.push_back(commit);
    }
  }
  std::ranges::sort(commits, std::greater{}, [&](const std::string& commit) {
    return std::pair(commit == present, fs::last_write_time(snapshot(commit)));
  });
  return commits;
}

std::set<std::string> RepositoryCache::commits() const {
  std::set<std::string> commits;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", absent)) {
    if (fs::is_directory(entry.symlink_status())) commits.insert(entry.path().filename());
  }
  for (const auto& entry : fs::recursive_directory_iterator(listings(), absent)) {
    const std::string commit = entry.path().filename();
    if (entry.is_regular_file() && is_hash(commit) && !fs::is_symlink(snapshot(commit))) {
      commits.insert(commit);
    }
  }
  return commits;
}

std::string RepositoryCache::revision_of(const std::string& commit) const {
  std::string main(kMainBranch);
  const std::set<std::string> references = references_to(commit);
  // A first download sets the reference only when it ends.
  const bool is_first =
      !fs::exists(folder_ / "refs" / main) && fs::exists(listing_file(main, commit));
  if (references.contains(main) || is_first) return main;
  return references.empty() ? commit : *references.begin();
}

std::optional<HubListing> RepositoryCache::listing(const std::string& commit) const {
  for (const fs::path& path : listing_files(commit)) {
    std::ifstream lines(path);
    std::vector<HubFile> files;
    for (HubFile file; std::getline((lines >> file.size >> file.etag).ignore(), file.path);) {
      files.push_back(file);
    }
    const auto is_sound = [](const HubFile& file) { return stays_inside(file.path); };
    if (lines.eof() && !files.empty() && std::ranges::all_of(files, is_sound)) {
      return HubListing(commit, std::move(files));
    }
  }
  return std::nullopt;
}

void RepositoryCache::keep_listing(const std::string& revision, const HubListing& listing) const {
  std::string lines;
  for (const HubFile& file : listing.files()) {
    lines += fmt::format("{} {} {}\n", file.size, is_hash(file.etag) ? file.etag : "*", file.path);
  }
  if (access(folder_.c_str(), W_OK) != 0) return;  // a read-only cache serves without it
  // A snapshot that has counted as the main branch's goes on doing so.
  std::set<std::string> revisions = {revision};
  const std::string main(kMainBranch);
  if (std::ranges::count(commits_of(main), listing.commit()) > 0) revisions.insert(main);
  for (const std::string& each : revisions) {
    const fs::path path = listing_file(each, listing.commit());
    if (access(path.c_str(), R_OK) != 0 || read_file(path) != lines) replace_file(path, lines);
  }
}

void RepositoryCache::link(const std::string& commit, const std::string& path,
                           const std::string& etag) const {
  const fs::path name = snapshot(commit) / path;
  const fs::path temporary = temporary_in(folder_);
  fs::create_directories(name.parent_path());
  fs::create_symlink((blobs() / etag).lexically_relative(name.parent_path()), temporary);
  fs::rename(temporary, name);
}

void RepositoryCache::set_commit(const std::string& revision, const std::string& commit) const {
  const fs::path reference = folder_ / "refs" / revision;
  if (revision != commit && commit_in(reference) != commit) replace_file(reference, commit);
}

void RepositoryCache::forget(const std::string& commit) const {
  for (const std::string& reference : references_to(commit))
    fs::remove(folder_ / "refs" / reference);
  for (const fs::path& file : listing_files(commit)) fs::remove(file);
  fs::remove_all(folder_ / ".no_exist" / commit);  // huggingface_hub's notes of absent files
}

// huggingface_hub takes a repository without its snapshots' folder for a damaged one.
void RepositoryCache::remove_empty_folders() const {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", absent)) {
    remove_if_only_folders(entry.path());
  }
  if (commits().empty()) remove_if_only_folders(folder_);
}

fs::path RepositoryCache::listing_file(const std::string& revision,
                                       const std::string& commit) const {
  return listings() / escape_url_segment(revision) / commit;
}

std::vector<fs::path> RepositoryCache::listing_files(const std::string& commit) const {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const auto& revision : fs::directory_iterator(listings(), absent)) {
    if (fs::exists(revision.path() / commit, absent)) files.push_back(revision.path() / commit);
  }
  return files;
}

std::set<std::string> RepositoryCache::references_to(const std::string& commit) const {
  std::set<std::string> references;
  std::error_code absent;
  for (const auto& entry : fs::recursive_directory_iterator(folder_ / "refs", absent)) {
    if (!entry.is_regular_file() || commit_in(entry.path()) != commit) continue;
    references.insert(entry.path().lexically_relative(folder_ / "refs"));
  }
  return references;
}

bool RepositoryCache::has_known_origin(const std::string& commit) const {
  return !references_to(commit).empty() || !listing_files(commit).empty();
}

void RepositoryCache::replace_file(const fs::path& path, const std::string& contents) const {
  const fs::path temporary = temporary_in(folder_);
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(temporary) << contents << std::flush)) {
    const std::string cause = errno_text();
    unlink(temporary.c_str());
    fail("{}: {}", path.string(), cause);
  }
  fs::rename(temporary, path);
}

std::set<std::string> files_in_snapshot(const fs::path& snapshot) {
  std::set<std::string> paths;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot)) {
    if (entry.is_regular_file()) paths.insert(entry.path().lexically_relative(snapshot));
  }
  return paths;
}

}  // namespace tacit
