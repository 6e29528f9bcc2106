#include "checkpoint/hub/headers.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/hub/copies.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/selection.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// A header's size is known only once it has been read, so ever longer starts are tried.
std::string fetch_header(const HubSettings& settings, const std::string& commit_url,
                         const HubFile& file) {
  constexpr int64_t kMostBytes = 256 << 20;
  for (int64_t bytes = 64 << 10;; bytes *= 16) {
    std::string start = fetch_start(settings, commit_url, file, bytes);
    try {
      peek_gguf_tensors(std::as_bytes(std::span(start)), file.path);
      return start;
    } catch (const Error&) {
      if (bytes >= std::min(file.size, kMostBytes) || !start.starts_with("GGUF")) throw;
    }
  }
}

std::shared_ptr<const fs::path> make_temporary_folder() {
  std::string name = (fs::temp_directory_path() / "tacit-headers-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) fail("{}: {}", name, errno_text());
  return {new fs::path(name), [](const fs::path* folder) {
            std::error_code ignored;
            fs::remove_all(*folder, ignored);
            delete folder;
          }};
}

GgufHeaders fetch_headers(const HubSettings& settings, const HubName& name) {
  const HubListing listing =
      list_commit(settings, name.repository, find_commit(settings, name.repository, name.revision));
  const Selection selection =
      select_files(listing.paths(), name.quant, ModelPart::kWhole,
                   [&](const std::string&) -> fs::path { fail("{} names no GGUF", name.quant); });
  const std::string url =
      fmt::format("{}/{}/resolve/{}", settings.endpoint, name.repository, listing.commit());
  GgufHeaders headers{.folder = make_temporary_folder()};
  headers.first_shard = selection.entry_in(*headers.folder);
  for (const std::string& path : selection.weights) {
    const Blob& blob = listing.blobs().at(path);
    write_atomically(*headers.folder / path, fetch_header(settings, url, blob.parts.front()));
    fs::resize_file(*headers.folder / path, blob.size());
  }
  return headers;
}

}  // namespace

std::string fetch_start(const HubSettings& settings, const std::string& commit_url,
                        const HubFile& file, int64_t bytes) {
  std::string start;
  try {
    http_get(settings,
             {.url = fmt::format("{}/{}", commit_url, escape_url_path(file.path)),
              .timeout = settings.listing_timeout,
              .range = ByteRange{0, std::min(bytes, file.size) - 1}},
             [&](const HubResponse& /*response*/, std::string_view more) {
               start += more;
               if (std::ssize(start) > bytes) fail("the server has ignored the range");
             });
  } catch (const Error&) {
    if (std::ssize(start) < bytes) throw;
  }
  return start;
}

std::optional<GgufHeaders> fetch_gguf_headers(std::string_view model) {
  if (!hub_name_unless_path(model, hub_endpoint())) return std::nullopt;
  return fetch_gguf_headers(model, HubSettings::from_environment());
}

std::optional<GgufHeaders> fetch_gguf_headers(std::string_view model, const HubSettings& settings) {
  const std::optional<HubName> name = hub_name_unless_path(model, settings.endpoint);
  if (!name || name->quant.empty()) return std::nullopt;
  try {
    const RepositoryCache cache(settings.cache, name->repository);
    if (settings.offline || find_copy(cache, *name, ModelPart::kWhole, CacheCheck::kQuick).copy) {
      return std::nullopt;
    }
    return fetch_headers(settings, *name);
  } catch (const std::runtime_error& error) {  // an Error or a filesystem_error
    fail("{}: {}", name->repository, error.what());
  }
}

}  // namespace tacit
