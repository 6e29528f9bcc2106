#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

namespace tacit {

using HttpHeaders = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  // Empty if there is no such header.
  std::string_view header(std::string_view lower_case_name) const;

  std::string method;   // HEAD arrives as GET
  std::string path;     // without the query
  HttpHeaders headers;  // the names in lower case
  std::string body;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  HttpHeaders headers = {{"Content-Type", "application/json"}};
};

// The way back to the client of one request, which gets either a response or a stream. Calls may
// come from any thread and never block. They do nothing once the client or the server has gone.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void send(HttpResponse response) = 0;

  // Starts a stream of server-sent events, and calls `heartbeat` on the I/O thread at intervals.
  virtual void open_stream(std::function<void()> heartbeat) = 0;
  virtual void write(std::string events) = 0;
  virtual void close_stream() = 0;

  // `callback` runs on the I/O thread if the connection is lost, or has been, before the answer is
  // complete. HttpServer::stop() counts as such a loss.
  virtual void on_disconnect(std::function<void()> callback) = 0;

  // Sets the text that ends this request's line in the log.
  virtual void set_log_note(std::string note) = 0;
};

// Both functions run on the I/O thread, so they must be quick.
struct HttpHandler {
  std::function<void(HttpRequest, std::shared_ptr<Responder>)> handle;
  // Words the answer to a request that could not be read.
  std::function<HttpResponse(int status, const std::string& cause)> refuse;
};

struct HttpOptions {
  std::string host;
  uint16_t port = 0;
  std::set<std::string> unlogged_paths;  // those that monitors poll
  int64_t max_body_bytes = int64_t{64} << 20;
  // How long a client may take over a request's headers, or pause while it sends a body or reads an
  // answer. Time spent waiting for the handler does not count.
  std::chrono::milliseconds client_timeout = std::chrono::seconds(120);
  std::chrono::milliseconds heartbeat_interval = std::chrono::seconds(10);
};

// HTTP/1.1 for any number of connections, on one thread of its own.
class HttpServer {
 public:
  // Throws an Error that names the address if it cannot be bound.
  HttpServer(HttpOptions options, HttpHandler handler);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  const std::string& url() const;

  // Closes the port and every connection, and joins the thread.
  void stop();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace tacit
