#pragma once

#include <optional>
#include <vector>

#include "models/pooled_keys.h"

namespace tacit {

// The sparse-attention indexer of latent attention's layers: a small attention whose scores only
// choose the positions that the real one sees.
class IndexerLayers {
 public:
  IndexerLayers(const SublayerSetup& setup, int64_t most_output_rows);

  // What to compute along with attention's own projections of the same two inputs.
  struct Projections {
    std::vector<Projection> of_input;
    std::vector<Projection> of_query_latent;
  };
  void add_projections(const Ops& ops, int64_t index, int64_t rows, Projections& projections) const;

  // These two follow those. A layer without an indexer of its own keeps the selection of the one
  // before it, so a micro-batch has its own place there, from `first_row` on.
  void store_keys(Ops& ops, int64_t index, int64_t rows) const;
  Selection select(Ops& ops, int64_t index, int64_t rows, int64_t first_row = 0) const;

  // In place of store_keys(), for the rank's own rows of a micro-batch. The second follows the
  // join, while ops take all its rows.
  void start_gather(Ops& ops, int64_t index, const BatchRows& batch) const;
  void store_gathered(Ops& ops, int64_t index, const BatchRows& batch) const;

  // In place of all those, where only later steps need the layer. `in` is its normed input.
  void write_cache(Ops& ops, int64_t index, Rows in) const;

  // Null unless the layers have state.
  const PooledKeys* pooled_keys() const { return pooled_ ? &*pooled_ : nullptr; }

 private:
  struct Layer {
    const Matrix* query = nullptr;
    const Matrix* key = nullptr;
    const Matrix* head_weights = nullptr;
    Vector key_norm;
    Vector key_norm_bias;
    const Matrix* pool_gate = nullptr;  // where positions are pooled

    // Without pooled_. If positions are pooled all the same, the last slot of a pool has the pool's
    // key in place of its own.
    const CacheStream* keys = nullptr;
    Vector pool_bias;
    const CacheStream* gates = nullptr;
  };

  void add_key_projections(const Layer& own, int64_t rows, std::vector<Projection>& out) const;
  Rows finish_keys(Ops& ops, const Layer& own, int64_t rows) const;
  void rotate(Ops& ops, Rows rows) const;

  std::vector<std::optional<Layer>> layers_;
  std::optional<PooledKeys> pooled_;
  Rotation rotation_;
  Rows keys_;
  Rows gates_;
  Rows queries_;
  Rows head_weights_;
  Selection selection_;
};

}  // namespace tacit
