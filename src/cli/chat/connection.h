#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "cli/chat_setup.h"
#include "runtime/engine_options.h"

namespace tacit::terminal {

// The way to tacit's HTTP API, whether that is in another process or in this one.
class Connection {
 public:
  using Sink = FunctionRef<void(int status, std::string_view bytes)>;

  virtual ~Connection() = default;

  // Sends `body`, or a GET if it is empty, and gives `sink` the answer's body as it arrives.
  // Returns the status. Throws Interrupted at Ctrl-C, or an Error if the connection fails. Whatever
  // is thrown, by `sink` too, cancels the request.
  virtual int request(std::string_view path, const std::string& body, Sink sink) = 0;
};

// Loads the model. No port is opened.
std::unique_ptr<Connection> connect_in_process(const EngineOptions& engine,
                                               const TemplateOptions& chat_template);

// `url` may end with /v1, as OpenAI's clients have it. `api_key` may be empty.
std::unique_ptr<Connection> connect_over_http(std::string url, const std::string& api_key);

}  // namespace tacit::terminal
