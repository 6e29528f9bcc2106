#include "server/routes.h"

#include <array>

namespace tacit::routes {
namespace {

// A path that ends with a slash is followed by the name of a resource.
constexpr auto kRoutes = std::to_array<Route>({
    {"GET", "/metrics", metrics},
    {"GET", "/status", status},
    {"GET", "/status/experts", expert_status},
    {"GET", "/v1/models", models},
    {"GET", "/v1/models/", model_card},
    {"POST", "/v1/completions", completions},
    {"POST", "/v1/chat/completions", chat_completions},
    {"POST", "/v1/responses", responses},
    {"POST", "/v1/responses/compact", compact},
    {"POST", "/v1/responses/input_tokens", count_input_tokens},
    {"GET", "/v1/responses/", stored_response},
    {"DELETE", "/v1/responses/", delete_response},
    {"POST", "/v1/messages", messages},
    {"POST", "/v1/messages/count_tokens", count_tokens},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
});

}  // namespace

std::vector<const Route*> find(std::string_view path) {
  std::vector<const Route*> exact;
  std::vector<const Route*> by_prefix;
  for (const Route& route : kRoutes) {
    if (!route.path.ends_with('/')) {
      if (path == route.path) exact.push_back(&route);
    } else if (path.starts_with(route.path)) {
      by_prefix.push_back(&route);
    }
  }
  return exact.empty() ? by_prefix : exact;
}

}  // namespace tacit::routes
