#pragma once

#include <chrono>
#include <cstdint>

namespace tacit {

// What clients may take of the server. docs/service.md says what happens past each.
struct HttpLimits {
  // The default is sixteen of the largest bodies, 1 GiB, or a 64th of the memory: whichever is
  // most.
  int64_t memory_bytes_or_default() const;

  int64_t connections = 4096;
  int64_t body_bytes = int64_t{64} << 20;
  int64_t memory_bytes = 0;  // of all requests together; 0 leaves it to the machine

  // How long a client may take over a request's headers, or pause while it sends a body or reads an
  // answer. Time spent waiting for the handler does not count.
  std::chrono::milliseconds client_timeout = std::chrono::seconds(120);
  int64_t least_bytes_per_second = 10'000;   // of a body, on average, after that time
  int64_t unread_bytes = int64_t{64} << 20;  // how far a stream may run ahead of its reader
};

}  // namespace tacit
