#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/cache_scope.h"
#include "server/api_error.h"
#include "server/http.h"

namespace tacit {

struct AccessOptions {
  std::vector<std::string> api_keys;         // if empty, requests need none
  std::vector<std::string> allowed_origins;  // such as "https://chat.example.org", or "*"
  std::vector<std::string> allowed_hosts;    // names without a port, or "*"
};

// Who may use the server.
//
// A browser sends any page's requests to any address, so a page from elsewhere is known by its
// Origin. A page can also point its own name at this machine and so share the server's origin; that
// is known by a Host which is not one of the machine's names.
class Access {
 public:
  // `host` is what the server listens on, and `loopback` whether only this machine can reach that.
  Access(const AccessOptions& options, std::string_view host, bool loopback);

  std::optional<ApiError> check_site(const HttpRequest& request) const;

  // That of the key which the request carries. Empty if it needs one and has none that is right.
  std::optional<CacheScope> scope_of(const HttpRequest& request) const;

  // Those that let an allowed page of another origin send the request and read its answer.
  HttpHeaders cross_origin_headers(const HttpRequest& request) const;

 private:
  std::optional<CacheScope> find_key(std::string_view key) const;
  bool is_known_host(std::string_view authority) const;
  bool is_allowed_origin(std::string_view origin) const;

  std::vector<CacheScope> keys_;  // the scope of each, with no repeats
  std::vector<std::string> origins_;
  std::vector<std::string> hosts_;
  bool checks_every_host_;
};

}  // namespace tacit
