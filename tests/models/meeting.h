#pragma once

#include <functional>
#include <memory>

#include "backend/rank_group.h"

namespace tacit::test {

// Memory through which ranks reach each other, as threads or as processes that are forked later.
// Ranks that make different calls abort the program.
class Meeting {
 public:
  explicit Meeting(int ranks);

  std::shared_ptr<RankGroup> join(int rank) const;

  struct Room;

 private:
  int ranks_;
  std::shared_ptr<Room> room_;
};

enum class Experts { kSplit, kWhole, kBalanced };

// Balancing looks at the load every other step.
Parallelism parallelism_of(std::shared_ptr<RankGroup> group, Experts experts);

// Calls `body` on a thread for each rank. An exception ends the program.
void on_ranks(int ranks, Experts experts, const std::function<void(const Parallelism&)>& body);

}  // namespace tacit::test
