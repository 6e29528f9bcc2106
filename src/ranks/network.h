#pragma once

#include <vector>

#include "backend/rank_group.h"
#include "ranks/link.h"

namespace tacit::ranks {

// Connects rank 0 with every other rank of `group` over TCP. Rank 0 listens on `port`, or on a free
// one for 0, only until all have come, and admits only those who know a secret that it has
// broadcast. If all are on `one_host`, it listens on the loopback interface alone.
std::vector<Peer> connect_ranks(RankGroup& group, bool one_host, int port);

}  // namespace tacit::ranks
