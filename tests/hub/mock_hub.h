#pragma once

#include <functional>
#include <map>
#include <string>

#include "hub/http_server.h"

namespace tacit::test {

std::string sha256(std::string_view bytes);

// The repository "owner/repo". It is listed two files to a page. As on the real hub, weights are
// redirected to another server, and small files to another path.
class MockHub {
 public:
  using Tamper = std::function<void(const Request&, Reply&)>;

  std::string revision = "main";  // the only one, as a URL spells it
  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files;

  // These see each reply before it is sent.
  Tamper tamper_hub = [](const Request&, Reply&) {};
  Tamper tamper_storage = [](const Request&, Reply&) {};

  HttpServer storage{[this](const Request& request) {
    Reply reply = serve_file(request, "/signed/");
    tamper_storage(request, reply);
    return reply;
  }};
  HttpServer hub{[this](const Request& request) {
    Reply reply = serve_hub(request);
    tamper_hub(request, reply);
    return reply;
  }};

 private:
  Reply serve_hub(const Request& request) const;
  Reply serve_page(const std::string& tree, size_t first) const;
  Reply serve_file(const Request& request, std::string_view prefix) const;
};

}  // namespace tacit::test
