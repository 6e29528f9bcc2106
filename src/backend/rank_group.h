#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace tacit {

// The ranks that share one model, as one of them sees them. Every rank must make the same calls in
// the same order, with the same sizes, from one thread at a time. A call that fails throws.
class RankGroup {
 public:
  RankGroup(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~RankGroup() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Leaves ((rank 0's + rank 1's) + rank 2's) + ... on every rank. The order is the same for each
  // value, however many there are, so a row's bits do not depend on its batch.
  virtual void all_reduce(std::span<float> values) = 0;
  virtual void all_reduce(std::span<double> values) = 0;

  // `pieces` is size() equal pieces, of which each rank has filled its own. Fills the others.
  virtual void all_gather(std::span<std::byte> pieces) = 0;

  // `pieces` is size() equal pieces. Leaves in this rank's what all_reduce() would, and anything in
  // the others.
  virtual void reduce_scatter(std::span<float> pieces) { all_reduce(pieces); }

  // Copies rank 0's bytes to the others.
  virtual void broadcast(std::span<std::byte> bytes) = 0;

  // Whether the other ranks are only supposed, so that this one can be timed alone.
  virtual bool is_simulated() const { return false; }

  // Whether a sum over the ranks takes what it starts from out of this rank's rows.
  bool starts_sums() const { return rank_ == 0 || is_simulated(); }

 private:
  int rank_;
  int size_;
};

// A rank that cannot reach the others, if there are any. That is enough to declare its share of a
// model, and ask for its sizes.
std::shared_ptr<RankGroup> make_detached_rank(int rank, int size);

// As a byte of every float that a simulated rank gathers from the others: logits so low that none
// of their tokens is sampled.
inline constexpr std::byte kSimulatedByte{0xf0};

// A rank that runs its share of a model with no other. They add nothing to a sum.
std::shared_ptr<RankGroup> make_simulated_rank(int rank, int size);

// How GPUs sum a few rows. docs/parallel.md describes each.
enum class AllReduceKind { kAuto, kNccl, kOneShot, kTwoShot, kBySocket };

// As --all-reduce spells it.
const char* name_of(AllReduceKind kind);

// How a model is split. Every rank must be given the same, apart from its view of the group.
struct Parallelism {
  int rank() const { return group->rank(); }
  int ranks() const { return group->size(); }
  bool places_experts() const { return expert_parallel && ranks() > 1; }
  bool balances_experts() const { return balance && places_experts(); }

  std::shared_ptr<RankGroup> group = make_detached_rank(0, 1);

  // Gives each rank whole routed experts, in place of a part of every one.
  bool expert_parallel = false;

  // Copies and moves those experts while serving, to even out the ranks' load.
  bool balance = false;

  // The slots for copies in each layer, over all ranks. Empty: one on each rank.
  std::optional<int64_t> spare_experts;

  // The steps from one look at the load to the next.
  int64_t balance_interval = 100;

  // In a step of at least so many rows, each rank takes some rows through all heads, if the model
  // allows. That takes the whole attention weights, and makes a row's bits depend on its step.
  std::optional<int64_t> least_split_rows;

  // From so many rows, such a step runs as two micro-batches, each of which computes while the
  // other's rows cross the wire. Both read all the weights.
  std::optional<int64_t> least_overlapped_rows;

  AllReduceKind all_reduce = AllReduceKind::kAuto;

  // A GPU that makes no progress for this long has hung in a collective.
  std::chrono::milliseconds collective_timeout = std::chrono::minutes(2);
};

}  // namespace tacit
