#include "server/server.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <optional>
#include <thread>
#include <utility>

#include "base/function_ref.h"
#include "base/phase.h"
#include "server/anthropic/format.h"
#include "server/openai/format.h"
#include "server/routes.h"
#include "server/web/page.h"

namespace tacit {
namespace {

constexpr size_t kBulkBytes = 1 << 20;  // a body that takes about a tenth of a second to read
constexpr size_t kMaxWaitingGrammars = 64;
constexpr std::chrono::milliseconds kPollInterval{10};
constexpr std::chrono::milliseconds kFlushTime{500};

constexpr const char* kTooMany = "rate_limit_exceeded";

// Monitors and the page ask for these often and unprompted, so they stay out of the log.
constexpr std::array<std::string_view, 3> kPolledPaths = {"/metrics", "/status", "/status/experts"};

using routes::Route;

bool is_anthropic(std::string_view path) {
  return path.starts_with("/v1/messages");
}

HttpResponse error_response(std::string_view path, const ApiError& error) {
  HttpResponse response =
      (is_anthropic(path) ? anthropic::error_response : openai::error_response)(error);
  if (error.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

void refuse(std::string_view path, Responder& responder, const ApiError& error,
            HttpHeaders headers = {}) {
  HttpResponse response = error_response(path, error);
  response.headers.merge(headers);
  // The message stays out of the log, since it may quote the request.
  responder.set_log_note(error.code);
  responder.send(std::move(response));
}

// Answers with the error if `work` throws one.
void refusing_on_error(std::string_view path, Responder& responder, FunctionRef<void()> work) {
  try {
    work();
  } catch (const ApiError& error) {
    refuse(path, responder, error);
  } catch (const QueueFull& error) {
    refuse(path, responder, {429, error.what(), kTooMany});
  } catch (const Error& error) {
    refuse(path, responder, {400, error.what(), "invalid_request"});
  } catch (const std::exception& error) {
    refuse(path, responder, {500, error.what(), "internal_error"});
  }
}

HttpResponse word_refusal(std::string_view path, int status, const std::string& cause) {
  const char* code = "invalid_http_request";
  if (status == 413) code = "request_too_large";
  if (status == 429) code = kTooMany;
  if (status == 503) code = kShuttingDown;
  return error_response(path, {status, cause, code});
}

Json parse_body(const HttpRequest& request) {
  if (request.method != "POST") return Json::object();
  try {
    return parse_json(request.body);
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "invalid_json");
  }
}

void check_model_name(const HttpRequest& request, const Field& name, const ServedModel& model) {
  if (!name || name.string().empty() || name.string() == model.name) return;
  // Claude Code asks for its maker's models by name, for its sub-agents and its chores.
  if (is_anthropic(request.path) && name.string().starts_with("claude")) return;
  const std::string message = fmt::format(
      "the model '{:.200}' does not exist; this server has '{}'", name.string(), model.name);
  throw ApiError(404, message, "model_not_found", name.path());
}

}  // namespace

// A request passes from the I/O thread to a reader, which parses, renders and tokenises it. Its
// tokens come back from the engine's thread through the writer, which builds the JSON.
struct Server::Implementation {
  explicit Implementation(const ServerOptions& options)
      : http({.host = options.host,
              .port = options.port,
              .limits = options.limits,
              .heartbeat_interval = options.heartbeat_interval}),
        access(options.access, options.host, http.is_loopback()) {
    http.start({.handle = std::bind_front(&Implementation::admit, this),
                .refuse = word_refusal,
                .screen = std::bind_front(&Implementation::screen, this)});
  }

  // Nobody who may not use the server gets to send it a body.
  Screening screen(const HttpRequest& head) const {
    Screening screening{.headers = access.cross_origin_headers(head),
                        .logged = std::ranges::count(kPolledPaths, head.path) == 0};
    if (const std::optional foreign = access.check_site(head)) {
      screening.answer = error_response(head.path, *foreign);
    } else if (head.method == "OPTIONS" && !screening.headers.empty()) {
      screening.answer = HttpResponse{.status = 204, .headers = {}};
    } else if (std::optional answer = public_answer(head)) {
      screening.answer = std::move(answer);
      screening.logged = false;
    } else if (!access.scope_of(head)) {
      screening.answer =
          error_response(head.path, {401, "the API key is missing or wrong", "invalid_api_key"});
    }
    return screening;
  }

  // What needs no key and no model, however busy the other threads are.
  std::optional<HttpResponse> public_answer(const HttpRequest& head) const {
    if (head.method != "GET") return std::nullopt;
    return head.path == "/health" ? health() : web::page_file(head.path);
  }

  void admit(HttpRequest request, const std::shared_ptr<Responder>& responder) {
    const std::string_view path = request.path;
    const std::vector<const Route*> found = routes::find(path);
    // A GET of a public path has been answered already.
    if (found.empty() && path != "/health" && !web::page_file(path)) {
      const std::string message = fmt::format("there is no route {:.200}", path);
      return refuse(path, *responder, {404, message, "unknown_url"});
    }
    const auto match = std::ranges::find(found, request.method, &Route::method);
    if (match == found.end()) {
      std::string method = found.empty() ? "GET" : "";
      for (const Route* route : found) {
        method += fmt::format("{}{}", method.empty() ? "" : ", ", route->method);
      }
      const std::string message = fmt::format("{} takes only {}", path, method);
      return refuse(path, *responder, {405, message, "method_not_allowed"}, {{"Allow", method}});
    }
    if (draining) return refuse(path, *responder, {503, "the server is stopping", kShuttingDown});
    if (!ready) {
      return refuse(path, *responder, {503, "the model is still loading", "model_loading"});
    }
    WorkQueue& queue = queue_for(request);
    queue.post([this, route = *match, request = std::move(request), responder] {
      refusing_on_error(route->path, *responder, [&] { answer(*route, request, responder); });
    });
  }

  HttpResponse health() const {
    Json state = {{"status", "ok"}};
    if (draining) {
      state["status"] = "draining";
    } else if (!ready) {
      const auto [phase, progress] = current_phase();
      state = {{"status", "loading"}, {"phase", phase}, {"progress", nullptr}};
      if (progress) state["progress"] = std::round(*progress * 1000) / 1000;
    } else if (is_stalled && is_stalled()) {
      state["status"] = "stalled";
    }
    return {.status = state["status"] == "ok" ? 200 : 503, .body = json_text(state)};
  }

  WorkQueue& queue_for(const HttpRequest& request) {
    if (request.method == "GET") return lookups;
    return request.body.size() > kBulkBytes ? bulk_readers : readers;
  }

  void answer(const Route& route, const HttpRequest& request,
              const std::shared_ptr<Responder>& responder) {
    const Json json = parse_body(request);
    const Field body(json);
    check_model_name(request, body["model"], *model);
    const std::string_view resource = std::string_view(request.path).substr(route.path.size());
    routes::Outcome outcome = route.run(
        {.body = body, .key = access.scope_of(request).value(), .resource = resource}, *model);
    Job* job = std::get_if<Job>(&outcome);
    if (job == nullptr) return responder->send(std::get<HttpResponse>(std::move(outcome)));
    if (job->slow_grammar) return start_later(route, std::move(*job), request.charge, responder);
    start_job(std::move(*job), *model, responder, writer);
  }

  void start_later(const Route& route, Job job, std::shared_ptr<const void> charge,
                   const std::shared_ptr<Responder>& responder) {
    if (compilers.waiting() >= kMaxWaitingGrammars) {
      throw QueueFull("too many large grammars are waiting to be compiled");
    }
    const auto client_left = std::make_shared<std::atomic<bool>>(false);
    responder->on_disconnect([client_left] { *client_left = true; });
    compilers.post([this, &route, job = std::make_shared<Job>(std::move(job)),
                    charge = std::move(charge), responder, client_left] {
      if (*client_left) return;
      refusing_on_error(route.path, *responder,
                        [&] { start_job(std::move(*job), *model, responder, writer); });
    });
  }

  // Returns whether every request has been answered.
  bool await_answers(std::chrono::milliseconds timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (http.count_unanswered(kPollInterval) != 0) {
      if (std::chrono::steady_clock::now() >= deadline) return false;
      std::this_thread::sleep_for(kPollInterval);
    }
    return true;
  }

  // These two are read only once `ready`.
  std::optional<ServedModel> model;
  std::function<bool()> is_stalled;
  std::atomic<bool> ready = false;
  std::atomic<bool> draining = false;

  // Work that can take seconds has threads of its own, so that it holds up only its own kind.
  std::shared_ptr<WorkQueue> writer = std::make_shared<WorkQueue>(1);
  WorkQueue lookups{1};
  WorkQueue readers{4};
  WorkQueue bulk_readers{2};
  WorkQueue compilers{2};

  HttpServer http;
  const Access access;
};

Server::Server(const ServerOptions& options)
    : implementation_(std::make_unique<Implementation>(options)) {}

Server::~Server() {
  stop();
}

const std::string& Server::url() const {
  return implementation_->http.url();
}

bool Server::is_loopback() const {
  return implementation_->http.is_loopback();
}

void Server::serve(ServedModel model, std::function<bool()> is_stalled) {
  check(!implementation_->ready, "a server is given one model");
  implementation_->model.emplace(std::move(model));
  implementation_->is_stalled = std::move(is_stalled);
  implementation_->ready = true;
}

bool Server::is_responsive(std::chrono::milliseconds patience) const {
  return implementation_->http.count_unanswered(patience).has_value();
}

void Server::drain(std::chrono::milliseconds timeout, const std::string& cause) {
  implementation_->draining = true;
  if (implementation_->await_answers(timeout)) return;
  implementation_->http.abort(cause);
  implementation_->await_answers(kFlushTime);
}

void Server::stop() {
  // With the readers gone no job can start, so closing the connections cancels every one.
  implementation_->lookups.stop();
  implementation_->readers.stop();
  implementation_->bulk_readers.stop();
  implementation_->compilers.stop();
  implementation_->http.stop();
  implementation_->writer->stop();
}

}  // namespace tacit
