#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "backend/cuda/stream.h"
#include "backend/rank_group.h"

namespace tacit::cuda {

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

  // As RankGroup::reduce_scatter().
  virtual void reduce_scatter(Stream& stream, std::span<uint16_t> bf16_pieces) = 0;
  virtual void reduce_scatter(Stream& stream, std::span<float> pieces) = 0;
};

// On every rank. For as long as the result lives, a collective that hangs or fails ends the
// process.
std::unique_ptr<Communicator> connect_cards(const Parallelism& parallelism);

}  // namespace tacit::cuda
