#include "checkpoint/hub/listing.h"

#include <algorithm>
#include <vector>

#include "checkpoint/hub/http.h"
#include "checkpoint/json_file.h"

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

bool stays_inside(const std::string& path) {
  const std::string enclosed = '/' + path + '/';
  return path.find('\0') == std::string::npos && enclosed.find("//") == std::string::npos &&
         enclosed.find("/./") == std::string::npos && enclosed.find("/../") == std::string::npos;
}

// No model's file has one, and a path is printed for other programs to read.
bool has_control_character(const std::string& path) {
  return std::ranges::any_of(path, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; });
}

void add_files(const Page& page, const std::string& url, HubListing& listing) {
  // The reply is an array, and JsonObject reads objects.
  const JsonObject reply = JsonObject::parse("{\"entries\":" + page.body + "}", url);
  for (const JsonObject& entry : reply.get<std::vector<JsonObject>>("entries")) {
    if (entry.get<std::string>("type") != "file") continue;
    const auto path = entry.get<std::string>("path");
    if (!stays_inside(path)) fail("{}: refusing the file name \"{}\"", url, path);
    if (has_control_character(path)) continue;
    const auto size = entry.get<int64_t>("size");
    if (size < 0 || size > kMaxFileBytes) fail("{}: {} has the size {}", url, path, size);
    listing.files[path] = {size,
                           entry.find<JsonObject>("lfs").value_or(entry).get<std::string>("oid")};
  }
}

}  // namespace

HubListing list_repository(const HubSettings& settings, const std::string& repository) {
  const std::string api = fmt::format("{}/api/models/{}", settings.endpoint, repository);
  std::string url = api + "/revision/main";
  HubListing listing{JsonObject::parse(get_page(settings, url).body, url).get<std::string>("sha")};
  if (!is_hash(listing.commit)) fail("{}: \"{}\" is not a commit", url, listing.commit);

  url = fmt::format("{}/tree/{}?recursive=true", api, listing.commit);
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == kMaxPages) fail("{}: the listing does not end", api);
    const Page page = get_page(settings, url);
    add_files(page, url, listing);
    url = page.next_url.starts_with('/') ? settings.endpoint + page.next_url : page.next_url;
  }
  return listing;
}

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace tacit
