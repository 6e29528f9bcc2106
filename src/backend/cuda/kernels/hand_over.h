#pragma once

#include "backend/cuda/stream.h"
#include "backend/op_arguments.h"

// How a layer's choices of experts are shared between the card and the host.
namespace tacit::cuda {

// In pinned memory. The card posts a job, and the host takes the number away when it has done it.
struct alignas(16) Mailbox {
  uint32_t job = 0;
  uint32_t gave_up = 0;
};

struct HandOver {
  Routing routing;
  int32_t choices = 0;
  const int32_t* place_of = nullptr;  // optional, [experts]: where the card's stacks have each
  int32_t* places = nullptr;          // with that, gets the place of each choice

  // Optional, pinned: these get the routing, and the places.
  Routing to_host;
  int32_t* places_to_host = nullptr;

  Mailbox* mailbox = nullptr;  // optional: gets `job` after all else
  uint32_t job = 0;
};

void hand_over_choices(Stream& stream, const HandOver& job);

struct HostWait {
  Mailbox* mailbox = nullptr;
  uint64_t most_nanoseconds = 0;  // after which it, and every later wait, gives up
};

// Later kernels see what the host wrote before it ended its job.
void wait_for_host(Stream& stream, const HostWait& job);

}  // namespace tacit::cuda
