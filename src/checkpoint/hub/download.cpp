#include "checkpoint/hub/download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/hub/http.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// -1 if there is no such file.
int64_t size_of(const fs::path& path) {
  std::error_code absent;
  const auto size = fs::file_size(path, absent);
  return absent ? -1 : static_cast<int64_t>(size);
}

fs::path partial_path(const RepositoryCache& cache, const HubFile& file) {
  return cache.blobs() / (file.etag + ".incomplete");
}

class WritableFile {
 public:
  explicit WritableFile(fs::path path) : path_(std::move(path)) {
    fs::create_directories(path_.parent_path());
    descriptor_ = require(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  }
  ~WritableFile() { close(descriptor_); }
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;

  int descriptor() const { return descriptor_; }

  // Passes on the result of a system call on this file, unless it failed.
  ssize_t require(ssize_t result) const {
    if (result < 0) fail("{}: {}", path_.string(), errno_text());
    return result;
  }

 private:
  fs::path path_;
  int descriptor_ = -1;
};

// The lock lasts until the file is closed. Some network file systems have none to give.
void lock(const WritableFile& file, const std::string& url) {
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  log::info("waiting for another download of {}", url);
  file.require(TEMP_FAILURE_RETRY(flock(file.descriptor(), LOCK_EX)));
}

// A file that grows at its end, and the SHA-256 of all that it holds.
class PartialBlob {
 public:
  PartialBlob(const fs::path& path, Progress& progress) : file_(path), progress_(progress) {
    start_hash();
    Progress checking("Checking the partial download", size_of(path));
    std::vector<char> chunk(1 << 20);
    while (const ssize_t count =
               file_.require(read(file_.descriptor(), chunk.data(), chunk.size()))) {
      EVP_DigestUpdate(hash_.get(), chunk.data(), count);
      size_ += count;
      checking.advance(count);
    }
    progress_.skip(size_);
  }

  int64_t size() const { return size_; }

  void clear() {
    file_.require(ftruncate(file_.descriptor(), 0));
    progress_.skip(-std::exchange(size_, 0));
    start_hash();
  }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = file_.require(write(file_.descriptor(), bytes.data(), bytes.size()));
      EVP_DigestUpdate(hash_.get(), bytes.data(), count);
      size_ += count;
      progress_.advance(count);
      bytes.remove_prefix(count);
    }
  }

  // Writes the file to the disk and gives its hash. Only clear() may follow.
  std::string finish() {
    file_.require(fsync(file_.descriptor()));
    std::array<uint8_t, 32> digest{};
    EVP_DigestFinal_ex(hash_.get(), digest.data(), nullptr);
    std::string hex;
    for (const uint8_t byte : digest) hex += fmt::format("{:02x}", byte);
    return hex;
  }

 private:
  void start_hash() {
    if (!hash_ || EVP_DigestInit_ex(hash_.get(), EVP_sha256(), nullptr) != 1) {
      fail("OpenSSL cannot compute a SHA-256");
    }
  }

  WritableFile file_;
  Progress& progress_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
  int64_t size_ = 0;
};

// Each request starts from the hub's own URL, since the signed one that it redirects to expires.
void request_rest(const HubSettings& settings, const std::string& url, int64_t size,
                  PartialBlob& blob, const std::stop_token& stop) {
  bool started = false;
  const auto sink = [&](const HubResponse& response, std::string_view bytes) {
    if (!std::exchange(started, true)) {
      if (response.status == 200) {
        blob.clear();
      } else if (!response.header("content-range")
                      .starts_with(fmt::format("bytes {}-", blob.size()))) {
        blob.clear();
        throw TransientError(url + ": the server sent another range than was asked for");
      }
    }
    if (std::ssize(bytes) > size - blob.size()) {
      blob.clear();
      fail("{}: the file is longer than the {} bytes listed", url, size);
    }
    blob.append(bytes);
    if (stop.stop_requested() && blob.size() < size) fail("{}: stopped", url);
  };
  http_get(settings, {url, settings.download_timeout, blob.size()}, sink);
  if (blob.size() < size) {
    throw TransientError(fmt::format("{}: it ended after {} of {} bytes", url, blob.size(), size));
  }
}

// Returns whether the checksum is right.
bool complete(const HubSettings& settings, const std::string& url, const HubFile& file,
              PartialBlob& blob, const std::stop_token& stop) {
  Backoff backoff(settings);
  for (int64_t furthest = blob.size(); blob.size() < file.size;) {
    try {
      request_rest(settings, url, file.size, blob, stop);
    } catch (const TransientError& error) {
      if (stop.stop_requested()) throw;
      if (blob.size() > furthest) backoff.reset();
      furthest = std::max(furthest, blob.size());
      backoff.wait_after(error);
    }
  }
  const std::string hash = blob.finish();
  return file.etag.size() != hash.size() || file.etag == hash;
}

}  // namespace

int64_t cached_bytes(const RepositoryCache& cache, const HubFile& file) {
  if (size_of(cache.blobs() / file.etag) == file.size) return file.size;
  return std::clamp<int64_t>(size_of(partial_path(cache, file)), 0, file.size);
}

void download_blob(const HubSettings& settings, const RepositoryCache& cache,
                   const std::string& url, const HubFile& file, Progress& progress,
                   const std::stop_token& stop) {
  const WritableFile lock_file(cache.lock_file(file.etag));
  lock(lock_file, url);
  const fs::path path = cache.blobs() / file.etag;
  if (size_of(path) == file.size) {
    progress.skip(file.size);
    return;
  }

  PartialBlob blob(partial_path(cache, file), progress);
  // Without a checksum, nothing would vouch for bytes left by an earlier run.
  if (blob.size() > file.size || file.etag.size() != 64) blob.clear();
  bool inherited = blob.size() > 0;
  while (!complete(settings, url, file, blob, stop)) {
    blob.clear();
    if (!std::exchange(inherited, false)) fail("{}: the download has the wrong checksum", url);
    log::warning("{}: the resumed download has the wrong checksum; starting again", url);
  }
  fs::rename(partial_path(cache, file), path);
}

}  // namespace tacit
