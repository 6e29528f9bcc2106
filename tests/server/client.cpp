#include "server/client.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/error.h"

namespace tacit::test {

Client::Client(const std::string& url) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(std::stoi(url.substr(url.rfind(':') + 1))),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    const std::string cause = errno_text();
    close(socket_);
    fail("cannot connect: {}", cause);
  }
}

Client::~Client() {
  close(socket_);
}

void Client::send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) fail("cannot send: {}", errno_text());
    bytes.remove_prefix(sent);
  }
}

void Client::send_request(std::string_view target, std::string_view body,
                          std::string_view headers) const {
  send(fmt::format("{} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{}\r\n{}", target,
                   body.size(), headers, body));
}

void Client::stop_sending() const {
  shutdown(socket_, SHUT_WR);
}

bool Client::has_input() const {
  pollfd wanted{.fd = socket_, .events = POLLIN};
  return !input_.empty() || poll(&wanted, 1, 0) > 0;
}

Response Client::read_response() {
  constexpr std::string_view kLength = "Content-Length: ";
  Response response = read_head();
  if (const size_t at = response.head.find(kLength); at != std::string::npos) {
    response.body = take(std::stoul(response.head.substr(at + kLength.size())));
  } else {
    for (std::string chunk; !(chunk = read_chunk()).empty();) response.body += chunk;
  }
  return response;
}

Response Client::read_head() {
  const std::string head = take_through("\r\n\r\n");
  return {.status = std::stoi(head.substr(head.find(' '))), .head = head};
}

std::string Client::read_chunk() {
  std::string chunk = take(std::stoul(take_through("\r\n"), nullptr, 16));
  if (take(2) != "\r\n") fail("a chunk is longer than it claims");
  return chunk;
}

std::string Client::read_until_closed() {
  while (receive()) {
  }
  return std::exchange(input_, {});
}

bool Client::receive() {
  std::array<char, 65536> buffer{};
  const ssize_t size = recv(socket_, buffer.data(), buffer.size(), 0);
  if (size > 0) input_.append(buffer.data(), size);
  return size > 0;
}

std::string Client::take(size_t size) {
  while (input_.size() < size) {
    if (!receive()) fail("the connection was closed");
  }
  std::string taken = input_.substr(0, size);
  input_.erase(0, size);
  return taken;
}

std::string Client::take_through(std::string_view end) {
  while (input_.find(end) == std::string::npos) {
    if (!receive()) fail("the connection was closed");
  }
  return take(input_.find(end) + end.size());
}

}  // namespace tacit::test
