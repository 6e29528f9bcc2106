#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include "backend/cuda/stream.h"
#include "backend/rank_group.h"

namespace tacit::cuda {

// For an all-to-all, NCCL keeps buffers for each other rank on each channel. On NVLink it would
// take 32 channels, and gigabytes.
inline constexpr int kSendChannels = 4;
inline constexpr int64_t kSendChannelBytes = 12 << 20;

// Values cut into a piece of `each` for every rank. The last pieces may be short or empty.
struct Parcels {
  std::span<const float> for_rank(int rank) const {
    const int64_t first = std::min(rank * each, std::ssize(values));
    return values.subspan(first, std::min(each, std::ssize(values) - first));
  }

  std::span<const float> values;
  int64_t each = 0;
};

// Collectives over the memory of the ranks' cards. They only enqueue, so a graph can hold them; it
// must then be destroyed before this is. The order of a sum may depend on its length.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual void all_reduce(Stream& stream, std::span<uint16_t> bf16_values) = 0;
  virtual void all_reduce(Stream& stream, std::span<float> values) = 0;
  virtual void all_reduce(Stream& stream, std::span<double> values) = 0;

  // As RankGroup::all_gather().
  virtual void all_gather(Stream& stream, std::span<float> pieces) = 0;

  // Sends each other rank its parcel. `received` has room for this rank's from every rank, in their
  // order, and the room for its own is not written.
  virtual void all_to_all(Stream& stream, Parcels sent, float* received) = 0;

  // As RankGroup::reduce_scatter().
  virtual void reduce_scatter(Stream& stream, std::span<uint16_t> bf16_pieces) = 0;
  virtual void reduce_scatter(Stream& stream, std::span<float> pieces) = 0;
};

// On every rank. For as long as the result lives, a collective that hangs or fails ends the
// process.
std::unique_ptr<Communicator> connect_cards(const Parallelism& parallelism);

}  // namespace tacit::cuda
