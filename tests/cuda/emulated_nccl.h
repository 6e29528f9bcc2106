#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "models/meeting.h"

namespace tacit::test {

// Lets the processes that are forked from here on reach each other through a stand-in for NCCL,
// which adds in an order that varies from value to value.
void wire_emulated_cards();

// run_rank_processes(), with such a card in each process.
std::vector<int> statuses_on_emulated_cards(int ranks, Experts experts,
                                            const std::function<void(const Parallelism&)>& body);

// The same, where all must succeed.
void on_emulated_cards(int ranks, Experts experts,
                       const std::function<void(const Parallelism&)>& body);

struct NcclCall {
  bool reduces = false;
  size_t bytes = 0;      // of the whole result; of a group of sends, those that this rank receives
  std::string protocol;  // NCCL_PROTO when its communicator was made
  bool in_graph = false;
};

// The collectives that this rank's card has run since the last call.
std::vector<NcclCall> take_nccl_calls();

enum class NcclFault {
  kNone,
  kWrong,      // in one bit
  kHangs,      // and says nothing
  kFailsLate,  // it hangs, and tells those who ask
};

// How the stand-in behaves in this process, and those that it forks.
struct EmulatedNccl {
  bool installed = true;
  int version = 22809;
  std::function<NcclFault(const NcclCall&)> fault;
};
EmulatedNccl& emulated_nccl();

}  // namespace tacit::test
