#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "server/served_model.h"

namespace tacit {

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8000;  // 0 takes a free one
  std::string api_key;   // if empty, requests need none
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
  explicit Server(ServerOptions options);
  ~Server();  // calls stop()
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Such as "http://127.0.0.1:8000", with the port that was bound.
  const std::string& url() const;

  // Starts to serve `model`, and returns at once. Call it at most once.
  void serve(ServedModel model);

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
