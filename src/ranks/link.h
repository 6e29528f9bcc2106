#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "ranks/message.h"

namespace tacit::ranks {

// A socket that carries whole messages. Unlike with MPI, waiting costs nothing, and the death of
// the process at the other end shows at once.
class Link {
 public:
  // Two ends, for a process and its child.
  static std::pair<Link, Link> pair();

  // Takes over the socket.
  explicit Link(int socket = -1) : socket_(socket) {}
  Link(Link&& other) noexcept : socket_(std::exchange(other.socket_, -1)) {}
  Link& operator=(Link&& other) noexcept;
  ~Link() { close(); }

  int socket() const { return socket_; }
  void close();

  // Does nothing if the other end has gone, which receive() will tell.
  void send(std::span<const std::byte> message) const;

  // Waits for a message. Nothing if the other end has gone, or the time limit has passed.
  std::optional<Message> receive() const;

  // Whether receive() has something to tell within `patience`.
  bool ready(std::chrono::milliseconds patience = {}) const;

  // For each call of send() and receive(). Zero lifts the limit.
  void limit_waits(std::chrono::seconds limit) const;

 private:
  int socket_;
};

// One rank's two links to another. Rank 0 has a Peer for every follower, and they have one for it.
struct Peer {
  std::string name;  // as in "rank 1 (pid 4242)"
  int child = 0;     // its pid, if this process started it
  Link commands;
  Link watch;
};

}  // namespace tacit::ranks
