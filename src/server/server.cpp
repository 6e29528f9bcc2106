#include "server/server.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <optional>
#include <utility>

#include "server/anthropic/format.h"
#include "server/openai/format.h"
#include "server/routes.h"
#include "server/web/page.h"

namespace tacit {
namespace {

// Enough that one huge prompt being tokenised does not hold up the requests behind it.
constexpr int kReaderThreads = 4;

constexpr std::string_view kHealthPath = "/health";
constexpr std::string_view kMetricsPath = "/metrics";

struct Route {
  std::string_view method;
  std::string_view path;
  routes::Outcome (*run)(const Field& body, const ServedModel& model);
};

constexpr std::array<Route, 12> kRoutes = {{
    {"GET", kHealthPath, nullptr},  // answered on the I/O thread, however busy the others are
    {"GET", kMetricsPath, routes::metrics},
    {"GET", "/status", routes::status},
    {"GET", "/status/experts", routes::expert_status},
    {"GET", "/v1/models", routes::models},
    {"POST", "/v1/completions", routes::completions},
    {"POST", "/v1/chat/completions", routes::chat_completions},
    {"POST", "/v1/responses", routes::responses},
    {"POST", "/v1/messages", routes::messages},
    {"POST", "/v1/messages/count_tokens", routes::count_tokens},
    {"POST", "/tokenize", routes::tokenize},
    {"POST", "/detokenize", routes::detokenize},
}};

// What monitors and the page ask for, often and unprompted.
std::set<std::string> unlogged_paths() {
  std::set<std::string> paths = web::page_paths();
  paths.insert({std::string(kHealthPath), std::string(kMetricsPath), "/status", "/status/experts"});
  return paths;
}

// Comparing digests hides the key's length as well as its content.
bool equal_in_constant_time(std::string_view left, std::string_view right) {
  const auto digest = [](std::string_view text) {
    std::array<uint8_t, SHA256_DIGEST_LENGTH> bytes{};
    SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(digest(left).data(), digest(right).data(), SHA256_DIGEST_LENGTH) == 0;
}

bool carries_key(const HttpRequest& request, std::string_view key) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view credentials = request.header("authorization");
  const bool is_bearer = std::ranges::equal(credentials.substr(0, kScheme.size()), kScheme, {},
                                            [](uint8_t c) { return std::tolower(c); });
  return (is_bearer && equal_in_constant_time(credentials.substr(kScheme.size()), key)) ||
         equal_in_constant_time(request.header("x-api-key"), key);
}

bool is_anthropic(const HttpRequest& request) {
  return request.path.starts_with("/v1/messages");
}

void refuse(const HttpRequest& request, Responder& responder, const ApiError& error,
            HttpHeaders headers = {}) {
  HttpResponse response =
      (is_anthropic(request) ? anthropic::error_response : openai::error_response)(error);
  response.headers.merge(headers);
  // The message stays out of the log, since it may quote the request.
  responder.set_log_note(error.code);
  responder.send(std::move(response));
}

HttpResponse refuse_unreadable(int status, const std::string& cause) {
  return openai::error_response(
      {status, cause, status == 413 ? "request_too_large" : "invalid_http_request"});
}

Json parse_body(const HttpRequest& request) {
  if (request.method == "GET") return Json::object();
  try {
    return parse_json(request.body);
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "invalid_json");
  }
}

void check_model_name(const HttpRequest& request, const Field& name, const ServedModel& model) {
  if (!name || name.string().empty() || name.string() == model.name) return;
  // Claude Code asks for its maker's models by name, for its sub-agents and its chores.
  if (is_anthropic(request) && name.string().starts_with("claude")) return;
  const std::string message = fmt::format(
      "the model '{:.200}' does not exist; this server has '{}'", name.string(), model.name);
  throw ApiError(404, message, "model_not_found", name.path());
}

}  // namespace

// A request passes from the I/O thread to a reader, which parses, renders and tokenises it. Its
// tokens come back from the engine's thread through the writer, which builds the JSON.
struct Server::Implementation {
  explicit Implementation(ServerOptions options)
      : api_key(std::move(options.api_key)),
        http({.host = options.host,
              .port = options.port,
              .unlogged_paths = unlogged_paths(),
              .heartbeat_interval = options.heartbeat_interval},
             {.handle = std::bind_front(&Implementation::admit, this),
              .refuse = refuse_unreadable}) {}

  void admit(HttpRequest request, const std::shared_ptr<Responder>& responder) {
    if (std::optional<HttpResponse> file = web::page_file(request.path)) {
      if (request.method == "GET") return responder->send(std::move(*file));
    }
    if (!api_key.empty() && request.path != kHealthPath && !carries_key(request, api_key)) {
      return refuse(request, *responder,
                    {401, "the API key is missing or wrong", "invalid_api_key"},
                    {{"WWW-Authenticate", "Bearer"}});
    }
    const auto* route = std::ranges::find(kRoutes, request.path, &Route::path);
    if (route == kRoutes.end()) {
      const std::string message = fmt::format("there is no route {:.200}", request.path);
      return refuse(request, *responder, {404, message, "unknown_url"});
    }
    if (request.method != route->method) {
      const std::string message = fmt::format("{} takes only {}", route->path, route->method);
      return refuse(request, *responder, {405, message, "method_not_allowed"},
                    {{"Allow", std::string(route->method)}});
    }
    if (!ready) {
      return refuse(request, *responder, {503, "the model is still loading", "model_loading"},
                    {{"Retry-After", "1"}});
    }
    if (route->run == nullptr) return responder->send({.body = R"({"status":"ok"})"});
    readers.post([this, route, request = std::move(request), responder] {
      answer(*route, request, responder);
    });
  }

  void answer(const Route& route, const HttpRequest& request,
              const std::shared_ptr<Responder>& responder) {
    try {
      const Json json = parse_body(request);
      const Field body(json);
      check_model_name(request, body["model"], *model);
      routes::Outcome outcome = route.run(body, *model);
      if (Job* job = std::get_if<Job>(&outcome)) {
        start_job(std::move(*job), *model, responder, writer);
      } else {
        responder->send(std::get<HttpResponse>(std::move(outcome)));
      }
    } catch (const ApiError& error) {
      refuse(request, *responder, error);
    } catch (const QueueFull& error) {
      refuse(request, *responder, {429, error.what(), "rate_limit_exceeded"},
             {{"Retry-After", "1"}});
    } catch (const Error& error) {
      refuse(request, *responder, {400, error.what(), "invalid_request"});
    } catch (const std::exception& error) {
      refuse(request, *responder, {500, error.what(), "internal_error"});
    }
  }

  std::string api_key;
  std::optional<ServedModel> model;  // read only once `ready`
  std::atomic<bool> ready = false;
  std::shared_ptr<WorkQueue> writer = std::make_shared<WorkQueue>(1);
  WorkQueue readers{kReaderThreads};
  HttpServer http;
};

Server::Server(ServerOptions options)
    : implementation_(std::make_unique<Implementation>(std::move(options))) {}

Server::~Server() {
  stop();
}

const std::string& Server::url() const {
  return implementation_->http.url();
}

void Server::serve(ServedModel model) {
  check(!implementation_->ready, "a server is given one model");
  implementation_->model.emplace(std::move(model));
  implementation_->ready = true;
}

void Server::stop() {
  // With the readers gone no job can start, so closing the connections cancels every one.
  implementation_->readers.stop();
  implementation_->http.stop();
  implementation_->writer->stop();
}

}  // namespace tacit
