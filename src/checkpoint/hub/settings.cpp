#include "checkpoint/hub/settings.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "base/error.h"
#include "base/files.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// The first of the variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

fs::path user_home() {
  const std::optional<std::string> home = variable({"HOME"});
  if (!home) fail("cannot find the Hugging Face cache: set HOME or HF_HOME");
  return *home;
}

std::optional<fs::path> path_variable(std::initializer_list<const char*> names) {
  const std::optional<std::string> value = variable(names);
  if (value && value->starts_with("~/")) return user_home() / value->substr(2);
  return value;
}

fs::path hub_home() {
  if (const auto home = path_variable({"HF_HOME"})) return *home;
  const auto caches = path_variable({"XDG_CACHE_HOME"});
  return (caches ? *caches : user_home() / ".cache") / "huggingface";
}

std::string read_token() {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  std::optional<fs::path> file = path_variable({"HF_TOKEN_PATH"});
  if (!file && variable({"HF_HOME", "XDG_CACHE_HOME", "HOME"})) file = hub_home() / "token";
  std::error_code ignored;
  if (token.empty() && file && fs::exists(*file, ignored)) token = read_text_file(*file);
  // No token has these, and a line break would end the header that carries it.
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });
  return token;
}

bool is_set(const char* name) {
  const std::string value = variable({name}).value_or("");
  return std::ranges::any_of(std::initializer_list{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

void read_timeout(const char* name, std::chrono::seconds& timeout) {
  constexpr int64_t kMaxSeconds = 24 * 3600;  // libcurl refuses much larger ones
  const std::optional<std::string> value = variable({name});
  if (!value) return;
  int64_t count = 0;
  std::from_chars(value->data(), value->data() + value->size(), count);
  if (count <= 0) fail("{} must be a positive number of seconds", name);
  timeout = std::chrono::seconds(std::min(count, kMaxSeconds));
}

}  // namespace

std::string hub_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint;
}

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  settings.endpoint = hub_endpoint();
  settings.token = read_token();
  const auto cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  settings.cache = cache ? *cache : hub_home() / "hub";
  settings.offline = is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE");
  settings.ca_file =
      variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}).value_or("");
  settings.ca_folder = variable({"SSL_CERT_DIR"}).value_or("");
  read_timeout("HF_HUB_ETAG_TIMEOUT", settings.listing_timeout);
  read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace tacit
