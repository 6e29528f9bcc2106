#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "models/meeting.h"

namespace tacit::test {

// Calls `body` in a process for each rank, since the emulator has one card in each. Their NCCL adds
// in an order that varies from value to value. What fails in a process fails the test.
void on_emulated_cards(int ranks, Experts experts,
                       const std::function<void(const Parallelism&)>& body);

struct NcclCall {
  bool reduces = false;
  size_t bytes = 0;
  std::string protocol;  // NCCL_PROTO when its communicator was made
};

// The collectives that this rank's card has run since the last call.
std::vector<NcclCall> take_nccl_calls();

}  // namespace tacit::test
