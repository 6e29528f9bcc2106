#pragma once

#include "backend/cuda/kernels/fours.cuh"
#include "backend/cuda/kernels/peer_sum.h"

// Every word that crosses is its own flag: it has arrived once it is not all ones, which rounding
// to BF16 never gives. So nothing depends on the order in which the bus delivers writes, or on
// their being whole.
//
// A receiver resets what it has read. The sender writes there again two sums later, having finished
// the sum between, for which the receiver sent its part from a later kernel than the reset's.
namespace tacit::cuda {

// One thread's run of its block's row.
class PeerRun {
 public:
  __device__ __forceinline__ PeerRun(const PeerSum& job, uint32_t turn)
      : job_(job), first_((2 * blockIdx.x + turn) * job.ranks * job.row_runs + thread_index()) {}

  // To the other ranks whose bits are set. A spoiled sum is not passed on, so those who wait for it
  // give up too.
  __device__ __forceinline__ void send(uint32_t ranks, uint4 run) const {
    if ((ranks & ~(1U << job_.rank)) == 0 || gave_up_) return;
#pragma unroll
    for (int i = 1; i < PeerSum::kMostRanks; ++i) {
      const unsigned to =
          (job_.rank + i) % unsigned{PeerSum::kMostRanks};  // not all start with the same
      if ((ranks >> to & 1) != 0) store_for_peer(place(to, job_.rank), run);
    }
  }

  // The sum of those ranks' runs, in their order.
  __device__ __forceinline__ uint4 sum(uint32_t ranks, uint4 own) {
    constexpr int kTogether = 4;
    if (ranks == 1U << job_.rank) return own;
    std::array<float, kRunValues> sums{};
#pragma unroll 1
    for (int first = 0; ranks >> first != 0; first += kTogether) {
      std::array<uint4, kTogether> runs;
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int from = first + i;
        runs[i] = own;
        if ((ranks >> from & 1) != 0 && from != job_.rank)
          runs[i] = load_from_peer(place(job_.rank, from));
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int from = first + i;
        if ((ranks >> from & 1) == 0) continue;
        if (from != job_.rank) runs[i] = await(from, runs[i]);
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          sums[2 * pair] += first_of_pair(word_of(runs[i], pair));
          sums[2 * pair + 1] += second_of_pair(word_of(runs[i], pair));
        }
      }
    }
    return {make_pair(sums[0], sums[1]), make_pair(sums[2], sums[3]), make_pair(sums[4], sums[5]),
            make_pair(sums[6], sums[7])};
  }

 private:
  static constexpr uint32_t kEmpty = 0xffffffff;

  __device__ __forceinline__ uint4* place(unsigned receiver, int sender) const {
    return job_.inboxes[receiver] + (first_ + sender * job_.row_runs);
  }

  // `run` is what the first look saw.
  __device__ __forceinline__ uint4 await(int from, uint4 run) {
    constexpr uint32_t kLooksBetweenChecks = 32;
    uint64_t start = 0;
    for (uint32_t looks = 0;
         run.x == kEmpty || run.y == kEmpty || run.z == kEmpty || run.w == kEmpty; ++looks) {
      if (start == 0) start = read_nanoseconds();
      gave_up_ = gave_up_ || (looks % kLooksBetweenChecks == 0 && gives_up(from, start));
      if (gave_up_) break;
      pause_spinning();
      run = load_from_peer(place(job_.rank, from));
    }
    *place(job_.rank, from) = {kEmpty, kEmpty, kEmpty, kEmpty};
    return run;
  }

  __device__ __forceinline__ bool gives_up(int from, uint64_t start) const {
    if (*static_cast<volatile int32_t*>(job_.missed) != PeerSum::kNobody) return true;
    const auto waited =
        static_cast<int64_t>(read_nanoseconds() - start);  // the clock can be set back
    if (waited < static_cast<int64_t>(job_.patience_nanoseconds)) return false;
    *job_.missed = *job_.missed_for_host = from;
    return true;
  }

  const PeerSum& job_;
  uint32_t first_;
  bool gave_up_ = false;
};

// Two fours of a row that has `runs` runs: those at thread_index(), and `runs` further on.
using ThreadFours = std::array<float4, 2>;

// The ranks, as bits, that a thread deals with in each of the three rounds. In the first it sends
// its run to the owner, or as the owner sums its group's. In the second the owners exchange their
// sums, and in the third the total goes back.
class PeerRounds {
 public:
  __device__ __forceinline__ PeerRounds(const PeerSum& job, int runs) {
    const int size = job.group_size;
    const int leader = job.rank / size * size;
    own_ = 1U << job.rank;
    owner_ = thread_index() < runs ? 1U << (leader + thread_index() * size / runs) : 0;
    group_ = ((1U << size) - 1) << leader;
    owners_ = ((1U << job.ranks) - 1) / ((1U << size) - 1) << (job.rank - leader);
  }

  __device__ __forceinline__ uint32_t receivers(int round) const {
    if (owner_ != own_) return round == 0 ? owner_ : 0;
    return round == 0 ? 0 : round == 1 ? owners_ : group_;
  }

  __device__ __forceinline__ uint32_t senders(int round) const {
    if (owner_ != own_) return round == 2 && owner_ != 0 ? owner_ : own_;
    return round == 0 ? group_ : round == 1 ? owners_ : own_;
  }

 private:
  uint32_t own_;
  uint32_t owner_;  // none for a thread that has no run
  uint32_t group_;
  uint32_t owners_;  // of this rank's runs, in all groups
};

// Returns the sum of all ranks' parts. The block must have a thread for each run. The barriers keep
// a thread that waits from holding up one that has to send.
__device__ __forceinline__ ThreadFours sum_over_peers(const PeerSum& job, const PeerRounds& rounds,
                                                      const ThreadFours& part) {
  const uint32_t turn = job.turns[blockIdx.x];
  PeerRun peers(job, turn);
  const uint2 low = narrow_four(part[0]);
  const uint2 high = narrow_four(part[1]);
  uint4 run{low.x, low.y, high.x, high.y};
  const bool in_one_round = job.group_size == 1;
#pragma unroll 1
  for (int round = in_one_round ? 1 : 0; round < (in_one_round ? 2 : 3); ++round) {
    peers.send(rounds.receivers(round), run);
    __syncthreads();
    run = peers.sum(rounds.senders(round), run);
  }
  if (thread_index() == 0) job.turns[blockIdx.x] = turn ^ 1;
  return {widen_pairs({run.x, run.y}), widen_pairs({run.z, run.w})};
}

}  // namespace tacit::cuda
