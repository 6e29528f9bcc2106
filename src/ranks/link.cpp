#include "ranks/link.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/error.h"

namespace tacit::ranks {
namespace {

bool receive_all(int socket, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t got = TEMP_FAILURE_RETRY(recv(socket, out.data(), out.size(), MSG_WAITALL));
    if (got <= 0) return false;
    out = out.subspan(got);
  }
  return true;
}

}  // namespace

std::pair<Link, Link> Link::pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("cannot make a socket for a rank: {}", errno_text());
  }
  return {Link(ends[0]), Link(ends[1])};
}

Link& Link::operator=(Link&& other) noexcept {
  std::swap(socket_, other.socket_);
  return *this;
}

void Link::close() {
  if (socket_ >= 0) ::close(std::exchange(socket_, -1));
}

void Link::send(std::span<const std::byte> message) const {
  const Message framed = encode(message);
  for (std::span rest = framed; !rest.empty();) {
    const ssize_t sent =
        TEMP_FAILURE_RETRY(::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent <= 0) return;
    rest = rest.subspan(sent);
  }
}

std::optional<Message> Link::receive() const {
  uint64_t size = 0;
  if (!receive_all(socket_, std::as_writable_bytes(std::span(&size, 1)))) return std::nullopt;
  Message message(size);
  if (!receive_all(socket_, message)) return std::nullopt;
  return message;
}

bool Link::ready(std::chrono::milliseconds patience) const {
  pollfd request{.fd = socket_, .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&request, 1, static_cast<int>(patience.count()))) > 0;
}

void Link::limit_waits(std::chrono::seconds limit) const {
  const timeval time{.tv_sec = limit.count()};
  for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket_, SOL_SOCKET, direction, &time, sizeof time);
  }
}

}  // namespace tacit::ranks
