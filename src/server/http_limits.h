#pragma once

#include <chrono>
#include <cstdint>

namespace tacit {

// What clients may take of the server. docs/service.md says what happens past each.
struct HttpLimits {
  int64_t connections = 4096;
  int64_t body_bytes = int64_t{64} << 20;
  int64_t pending_bodies = 16;  // the bodies that are held at once may add up to this many largest

  // How long a client may take over a request's headers, or pause while it sends a body or reads an
  // answer. Time spent waiting for the handler does not count.
  std::chrono::milliseconds client_timeout = std::chrono::seconds(120);
  int64_t least_bytes_per_second = 10'000;   // of a body, on average, after that time
  int64_t unread_bytes = int64_t{64} << 20;  // how far a stream may run ahead of its reader
};

}  // namespace tacit
