#pragma once

#include <vector>

#include "backend/cuda/communicator.h"
#include "backend/cuda/create.h"
#include "backend/cuda/row_ops.h"
#include "backend/cuda/step_graphs.h"

// Collectives on known values, before any that a model depends on. All ranks call these together.
namespace tacit::cuda {

// Checks each collective at each size of LinkTimes, cut to `most_bytes`, plainly and in a graph.
// That also has NCCL make its connections and take its memory. Throws an Error on every rank if any
// gets a wrong result.
LinkTimes check_links(Context& context, Communicator& communicator, RankGroup& group,
                      int64_t most_bytes);

// The same for a RowExchange with its kernels, on a few rows that do not divide evenly.
void check_row_exchange(Context& context, RowOps& row_ops, Communicator& communicator,
                        RankGroup& group);

// The same for each way in which a LogitExchange draws tokens.
void check_draws(Context& context, Communicator& communicator, RankGroup& group);

// A rank's values, which repeat after a prime number of them. They are whole, and so small that
// BF16 holds any sum over the ranks.
std::vector<float> known_values(int rank, int ranks);
std::vector<float> known_sums(int ranks);

double largest_on_any_rank(RankGroup& group, double own);

// Replays twice, and returns the seconds of the second time on the slowest rank.
double time_replay(Context& context, RankGroup& group, const Graph& graph);

}  // namespace tacit::cuda
