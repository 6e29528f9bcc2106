#pragma once

#include "ranks/process.h"

namespace tacit::ranks {

// Where the ranks that this process starts find each other during MPI_Init: a PMIx server in a
// short-lived helper. mpirun would do the same, but it would stay between the user and the server,
// and listen on every interface.
class Rendezvous {
 public:
  // Also sets the environment that the ranks inherit. The process must have no other thread.
  explicit Rendezvous(int ranks);

  // In a forked rank: makes it that rank for Open MPI.
  void become(int rank);

  // On every rank, once it has exchanged a message with every other: keeps Open MPI from aborting
  // when the server ends. Returns false if it cannot, as where Open MPI has its own copy of PMIx.
  static bool sign_off();

  // On rank 0, when all have signed off. It leaves no process and no file behind.
  void close() { server_.finish(); }

 private:
  Helper server_;
};

}  // namespace tacit::ranks
