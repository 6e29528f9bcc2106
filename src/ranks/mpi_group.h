#pragma once

#include <memory>

#include "backend/rank_group.h"
#include "ranks/waiter.h"

namespace tacit::ranks {

// MPI_COMM_WORLD. Its collectives are built from sends and receives, because MPI's own choose the
// order of a sum by its length, and spin for as long as they wait. If a rank is lost they wait for
// ever, and it is for a Watch to end the process.
class MpiGroup : public RankGroup {
 public:
  using RankGroup::RankGroup;

  // Initialises MPI, which a process can do once.
  static std::shared_ptr<MpiGroup> join();

  virtual void set_crowding(Crowding crowding) = 0;

  // Finalises MPI, which waits for all ranks to do so. Any thread may call it. A collective that is
  // in progress, or begins later, never returns.
  virtual void finalize() = 0;
};

}  // namespace tacit::ranks
