#include "server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>

namespace tacit {
namespace {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](uint8_t c) { return std::tolower(c); });
  return lower;
}

CacheScope scope_of_key(std::string_view key) {
  return CacheScope().narrowed("API key").narrowed(key);
}

// "Example.org.:8000" gives "example.org", and "[::1]:8000" gives "::1".
std::string host_name(std::string_view authority) {
  if (authority.starts_with('[')) return lower_case(authority.substr(1, authority.find(']') - 1));
  std::string_view name = authority.substr(0, authority.find(':'));
  if (name.ends_with('.')) name.remove_suffix(1);
  return lower_case(name);
}

bool is_ip_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

std::string machine_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

bool is_listed(const std::vector<std::string>& list, std::string_view entry) {
  return std::ranges::any_of(list, [&](const auto& item) { return item == "*" || item == entry; });
}

// Behind a proxy that ends TLS, the server's own page comes by https.
bool is_own_origin(std::string_view origin, std::string_view host) {
  const std::string lower = lower_case(origin);
  return lower == "http://" + lower_case(host) || lower == "https://" + lower_case(host);
}

}  // namespace

Access::Access(const AccessOptions& options, std::string_view host, bool loopback)
    : hosts_{"localhost", host_name(host), host_name(machine_name())},
      checks_every_host_(loopback || !options.allowed_hosts.empty()) {
  for (const std::string& key : options.api_keys) {
    if (!find_key(key)) keys_.push_back(scope_of_key(key));
  }
  for (std::string_view origin : options.allowed_origins) {
    if (origin.ends_with('/')) origin.remove_suffix(1);
    origins_.push_back(lower_case(origin));
  }
  for (const std::string& name : options.allowed_hosts) hosts_.push_back(host_name(name));
}

bool Access::is_known_host(std::string_view authority) const {
  const std::string name = host_name(authority);
  return authority.empty() || is_ip_address(name) || name.ends_with(".localhost") ||
         is_listed(hosts_, name);
}

bool Access::is_allowed_origin(std::string_view origin) const {
  return !origin.empty() && is_listed(origins_, lower_case(origin));
}

std::optional<ApiError> Access::check_site(const HttpRequest& request) const {
  const std::string_view host = request.header("host");
  const std::string_view origin = request.header("origin");
  const bool is_unlisted_page = !origin.empty() && !is_allowed_origin(origin);
  if (is_unlisted_page && !is_own_origin(origin, host)) {
    return ApiError(403,
                    fmt::format("a page from '{:.200}' may not use this server, unless "
                                "--allowed-origins names it",
                                origin),
                    "origin_not_allowed");
  }
  // Programs reach an exposed server by any number of names, and a page has no key to offer.
  const bool checks_host = checks_every_host_ || (is_unlisted_page && keys_.empty());
  if (checks_host && !is_known_host(host)) {
    return ApiError(403,
                    fmt::format("this server does not answer to the name '{:.200}', unless "
                                "--allowed-hosts names it",
                                host_name(host)),
                    "host_not_allowed");
  }
  return std::nullopt;
}

// Comparing digests hides a key's length as well as its content.
std::optional<CacheScope> Access::find_key(std::string_view key) const {
  const CacheScope scope = scope_of_key(key);
  const auto is_same = [&](const CacheScope& known) {
    return CRYPTO_memcmp(known.digest.data(), scope.digest.data(), scope.digest.size()) == 0;
  };
  return std::ranges::any_of(keys_, is_same) ? std::optional(scope) : std::nullopt;
}

std::optional<CacheScope> Access::scope_of(const HttpRequest& request) const {
  if (keys_.empty()) return CacheScope();
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view credentials = request.header("authorization");
  std::optional<CacheScope> scope;
  if (lower_case(credentials.substr(0, kScheme.size())) == kScheme) {
    scope = find_key(credentials.substr(kScheme.size()));
  }
  if (!scope) scope = find_key(request.header("x-api-key"));
  if (scope) scope->is_everyones = keys_.size() == 1;
  return scope;
}

HttpHeaders Access::cross_origin_headers(const HttpRequest& request) const {
  const std::string_view origin = request.header("origin");
  if (!is_allowed_origin(origin)) return {};
  HttpHeaders headers = {{"Access-Control-Allow-Origin", std::string(origin)}, {"Vary", "Origin"}};
  if (request.method != "OPTIONS") {
    headers["Access-Control-Expose-Headers"] = "Retry-After, X-Request-Id, Request-Id";
    return headers;
  }
  headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE";
  headers["Access-Control-Allow-Headers"] = request.header("access-control-request-headers");
  headers["Access-Control-Allow-Private-Network"] = "true";
  headers["Access-Control-Max-Age"] = "600";
  return headers;
}

}  // namespace tacit
