#include "hub/http_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"

namespace tacit::test {
namespace {

// What lies between `before` and the next `end`.
std::string between(const std::string& text, std::string_view before, char end) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return "";
  const size_t begin = found + before.size();
  return text.substr(begin, text.find(end, begin) - begin);
}

}  // namespace

HttpServer::HttpServer(std::function<Reply(const Request&)> handler, int host)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK - 1 + host)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(listener_, generic, size) != 0 || listen(listener_, 16) != 0 ||
      getsockname(listener_, generic, &size) != 0) {
    fail("cannot listen on loopback: {}", errno_text());
  }
  url_ = fmt::format("http://127.0.0.{}:{}", host, ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0;) {
      answer(connection);
      close(connection);
    }
  });
}

HttpServer::~HttpServer() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

std::vector<Request> HttpServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void HttpServer::answer(int connection) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    if (recv(connection, &byte, 1, 0) != 1) return;
  }
  const Request request{between(head, "GET ", ' '), between(head, "Authorization: ", '\r'),
                        std::stoul("0" + between(head, "Range: bytes=", '-')),
                        between(head, "Range: bytes=", '\r')};
  const std::lock_guard lock(mutex_);
  requests_.push_back(request);
  const Reply reply = handler_(request);
  if (reply.status == 0) return;
  const std::string bytes = fmt::format(
      "HTTP/1.1 {} Reply\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", reply.status,
      reply.body.size(), reply.headers, reply.body.substr(0, reply.cut_after));
  send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace tacit::test
