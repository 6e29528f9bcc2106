#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "server/access.h"
#include "server/http_limits.h"
#include "server/served_model.h"

namespace tacit {

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8000;  // 0 takes a free one
  AccessOptions access;
  HttpLimits limits;
  std::chrono::milliseconds heartbeat_interval = std::chrono::seconds(10);
};

// The HTTP API, served from threads of its own. They inherit the signal mask of the thread that
// constructs the server.
//
// To shut down: call stop(), then destroy the generator, then the chat model and the tokenizer. The
// server itself can be destroyed at any point after stop().
class Server {
 public:
  // Binds the port and starts to answer, with 503 until serve() is called. Throws an Error that
  // names the address if it cannot be bound.
  explicit Server(const ServerOptions& options);
  ~Server();  // calls stop()
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Such as "http://127.0.0.1:8000", with the port that was bound.
  const std::string& url() const;

  // Whether only this machine can connect.
  bool is_loopback() const;

  // Starts to serve `model`, and returns at once. Call it at most once. /health fails while
  // `is_stalled`, which must be quick, says that the generator is stuck.
  void serve(ServedModel model, std::function<bool()> is_stalled = nullptr);

  // Whether the thread that serves the sockets answers within `patience`.
  bool is_responsive(std::chrono::milliseconds patience) const;

  // Refuses new requests from here on, and gives those in flight `timeout` to end. Any that are
  // left then get an error with `cause`, and half a second to receive it. None of that needs the
  // generator's thread. Safe to call from several threads at once.
  void drain(std::chrono::milliseconds timeout, const std::string& cause);

  // Closes the port and every connection, cancels the generations in flight without waiting for
  // them, and joins the threads. After that the server makes no call to the generator, but
  // the listeners that the generator still holds may use the tokenizer and the chat model. A second
  // call does nothing.
  void stop();

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace tacit
