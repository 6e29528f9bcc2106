#include "checkpoint/hub/listing.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/escapes.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/json_file.h"
#include "checkpoint/model_files.h"

namespace tacit {
namespace {

constexpr size_t kMaxPageBytes = 64 << 20;
constexpr int kMaxPages = 1000;
constexpr int64_t kMaxFileBytes = int64_t{1} << 53;

struct Page {
  std::string body;
  std::string next_url;
};

// From a header such as `<URL>; rel="prev", <URL>; rel="next"`.
std::string next_link(const std::string& links) {
  const size_t relation = links.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const size_t begin = links.rfind('<', relation) + 1;
  return links.substr(begin, links.find('>', begin) - begin);
}

Page get_page(const HubSettings& settings, const std::string& url) {
  for (Backoff backoff(settings);;) {
    std::string body;
    const auto sink = [&](const HubResponse& /*response*/, std::string_view bytes) {
      if (body.append(bytes).size() > kMaxPageBytes) fail("{}: the reply is too long", url);
    };
    try {
      const HubResponse response = http_get(settings, {url, settings.listing_timeout}, sink);
      return {std::move(body), next_link(response.header("link"))};
    } catch (const TransientError& error) {
      backoff.wait_after(error);
    }
  }
}

void add_files(const Page& page, const std::string& url, std::vector<HubFile>& files) {
  // The reply is an array, and JsonObject reads objects.
  const JsonObject reply = JsonObject::parse("{\"entries\":" + page.body + "}", url);
  for (const JsonObject& entry : reply.get<std::vector<JsonObject>>("entries")) {
    if (entry.get<std::string>("type") != "file") continue;
    const auto path = entry.get<std::string>("path");
    if (!stays_inside(path)) fail("{}: refusing the file name \"{}\"", url, path);
    // No model's file has one, and a path is printed for other programs to read.
    if (has_control_character(path)) continue;
    const auto size = entry.get<int64_t>("size");
    if (size < 0 || size > kMaxFileBytes) fail("{}: {} has the size {}", url, path, size);
    files.push_back(
        {path, size, entry.find<JsonObject>("lfs").value_or(entry).get<std::string>("oid")});
  }
}

}  // namespace

int64_t Blob::size() const {
  int64_t total = 0;
  for (const HubFile& part : parts) total += part.size;
  return total;
}

HubListing::HubListing(std::string commit, std::vector<HubFile> files)
    : commit_(std::move(commit)), files_(std::move(files)) {
  // By the whole file's path and the count of its parts, and then by number.
  std::map<std::pair<std::string, int>, std::map<int, HubFile>> cut_files;
  for (const HubFile& file : files_) {
    blobs_[file.path] = {{file}};
    if (const std::optional<GgufPart> part = parse_gguf_part(file.path)) {
      cut_files[{part->whole, part->count}][part->number] = file;
    }
  }
  for (const auto& [whole, parts] : cut_files) {
    if (std::ssize(parts) != whole.second) continue;
    Blob joined;
    for (const auto& [number, part] : parts) joined.parts.push_back(part);
    blobs_.emplace(whole.first, std::move(joined));
  }
}

std::set<std::string> HubListing::paths() const {
  std::set<std::string> paths;
  for (const auto& [path, blob] : blobs_) paths.insert(path);
  return paths;
}

std::string find_commit(const HubSettings& settings, const std::string& repository,
                        const std::string& revision) {
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", settings.endpoint, repository,
                                      escape_url_segment(revision));
  auto commit = JsonObject::parse(get_page(settings, url).body, url).get<std::string>("sha");
  if (!is_hash(commit)) fail("{}: \"{}\" is not a commit", url, commit);
  if (is_hash(revision) && commit != revision) fail("{}: it gave the commit {}", url, commit);
  return commit;
}

HubListing list_commit(const HubSettings& settings, const std::string& repository,
                       const std::string& commit) {
  const std::string api = fmt::format("{}/api/models/{}", settings.endpoint, repository);
  std::vector<HubFile> files;
  std::string url = fmt::format("{}/tree/{}?recursive=true", api, commit);
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == kMaxPages) fail("{}: the listing does not end", api);
    const Page page = get_page(settings, url);
    add_files(page, url, files);
    url = page.next_url.starts_with('/') ? settings.endpoint + page.next_url : page.next_url;
  }
  return {commit, std::move(files)};
}

bool stays_inside(std::string_view path) {
  const std::string enclosed = fmt::format("/{}/", path);
  return path.find('\0') == std::string::npos && enclosed.find("//") == std::string::npos &&
         enclosed.find("/./") == std::string::npos && enclosed.find("/../") == std::string::npos;
}

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace tacit
