#pragma once

#include <optional>
#include <vector>

#include "ranks/link.h"
#include "ranks/rendezvous.h"

namespace tacit::ranks {

// Which rank a process is, before it has met the others.
struct Position {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // among those of its host
  int local_size = 1;
};

// Nothing unless mpirun has started this process.
std::optional<Position> position_from_mpirun();

struct LocalLaunch {
  Position position;
  std::vector<Peer> peers;
  Rendezvous rendezvous;
};

// Makes this process rank 0 of `ranks`, and returns in each of them, as fork() does. The system
// kills the others when this one ends, however it ends. The process must have no other thread.
LocalLaunch launch_local_ranks(int ranks);

}  // namespace tacit::ranks
