#include "checkpoint/hub/download.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/hub/checksum.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/partial_blob.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

class BlobDownload {
 public:
  BlobDownload(const HubSettings& settings, const std::string& commit_url, const Blob& blob,
               PartialBlob& partial, const std::stop_token& stop)
      : settings_(settings), commit_url_(commit_url), blob_(blob), partial_(partial), stop_(stop) {}

  // Leaves the partial file whole and checked.
  void run() {
    if (partial_.size() > blob_.size()) partial_.cut_to(0);
    bool inherited = partial_.size() > 0;
    while (!complete()) {
      // The file is gone if another download has finished first.
      if (size_on_disk(partial_.path()) < 0) fail("{}: removed", partial_.path().string());
      partial_.cut_to(0);
      const std::string url = url_of(blob_.parts.front());
      if (!std::exchange(inherited, false)) fail("{}: the download has the wrong checksum", url);
      log::warning("{}: the resumed download has the wrong checksum; starting again", url);
    }
  }

 private:
  std::string url_of(const HubFile& part) const {
    return commit_url_ + '/' + escape_url_path(part.path);
  }

  // Returns whether the checksum is right.
  bool complete() {
    int64_t start = 0;
    for (const HubFile& part : blob_.parts) {
      complete_part(part, start);
      start += part.size;
    }
    partial_.write_to_disk();
    return holds_blob(partial_.path(), blob_);
  }

  // `start` is where the part lies in the blob.
  void complete_part(const HubFile& part, int64_t start) {
    Backoff backoff(settings_);
    for (int64_t furthest = partial_.size(); partial_.size() < start + part.size;) {
      try {
        request_range(part, start);
      } catch (const TransientError& error) {
        if (stop_.stop_requested()) throw;
        if (partial_.size() > furthest) backoff.reset();
        furthest = std::max(furthest, partial_.size());
        backoff.wait_after(error);
      }
    }
  }

  // Each request starts from the hub's own URL, since the signed one that it redirects to expires.
  void request_range(const HubFile& part, int64_t start) {
    const std::string url = url_of(part);
    const auto received = [&] { return partial_.size() - start; };
    const int64_t first = received();
    bool started = false;
    const auto sink = [&](const HubResponse& response, std::string_view bytes) {
      if (!std::exchange(started, true)) {
        if (response.status == 200) {
          partial_.cut_to(start);
        } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", first))) {
          partial_.cut_to(start);
          throw TransientError(url + ": the server sent another range than was asked for");
        }
      }
      if (std::ssize(bytes) > part.size - received()) {
        partial_.cut_to(start);
        fail("{}: the file is longer than the {} bytes listed", url, part.size);
      }
      partial_.append(bytes);
      if (stop_.stop_requested() && partial_.size() < blob_.size()) fail("{}: stopped", url);
    };
    const ByteRange range{first, std::min(first + settings_.range_bytes, part.size) - 1};
    const HubResponse response =
        http_get(settings_, {url, settings_.download_timeout, range}, sink);
    if (!started || (response.status == 200 && received() < part.size)) {
      throw TransientError(
          fmt::format("{}: it ended after {} of {} bytes", url, received(), part.size));
    }
  }

  const HubSettings& settings_;
  const std::string& commit_url_;
  const Blob& blob_;
  PartialBlob& partial_;
  const std::stop_token& stop_;
};

}  // namespace

int64_t cached_bytes(const RepositoryCache& cache, const Blob& blob) {
  const fs::path path = cache.blobs() / blob_name(blob);
  if (size_on_disk(path) == blob.size()) return blob.size();
  return std::min(partial_bytes(path), blob.size());
}

void download_blob(const HubSettings& settings, const RepositoryCache& cache,
                   const std::string& commit_url, const Blob& blob, Progress& progress,
                   const std::stop_token& stop) {
  const fs::path path = cache.blobs() / blob_name(blob);
  const WritableFile lock_file(cache.lock_file(blob_name(blob)));
  const bool is_alone_on_host = lock_download(lock_file, blob.parts.front().path);
  const bool has_size = size_on_disk(path) == blob.size();
  if (has_size && holds_blob(path, blob, stop)) {
    progress.skip(blob.size());
    remove_partials(path);
    return;
  }
  if (has_size) fs::remove(path);  // or it would pass for whole if the download failed

  PartialBlob partial(path, is_alone_on_host, progress);
  try {
    BlobDownload(settings, commit_url, blob, partial, stop).run();
    // A server may have mapped the file of a download that finished first.
    if (!holds_blob(path, blob)) fs::rename(partial.path(), path);
  } catch (const std::runtime_error&) {  // an Error or a filesystem_error
    if (!holds_blob(path, blob, stop)) throw;
  }
  remove_partials(path);
}

}  // namespace tacit
