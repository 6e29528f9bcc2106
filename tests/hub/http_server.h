#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace tacit::test {

struct Request {
  std::string target;
  std::string authorization;
  size_t first_byte = 0;
  std::string range;  // such as "0-19"
};

struct Reply {
  int status = 200;  // 0 closes the connection without a word
  std::string body;
  std::string headers;                   // each ends with CRLF
  size_t cut_after = std::string::npos;  // bytes of the body
};

// Answers GET requests on a free loopback port, one at a time.
class HttpServer {
 public:
  // The address is 127.0.0.`host`.
  explicit HttpServer(std::function<Reply(const Request&)> handler, int host = 1);
  ~HttpServer();

  const std::string& url() const { return url_; }

  // Those received since the last call.
  std::vector<Request> take_requests();

 private:
  void answer(int connection);

  std::function<Reply(const Request&)> handler_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace tacit::test
