#pragma once

#include <optional>
#include <vector>

#include "models/sublayers.h"

namespace tacit {

// The sparse-attention indexer of latent attention's layers: a small attention whose scores only
// choose the positions that the real one sees.
class IndexerLayers {
 public:
  explicit IndexerLayers(const SublayerSetup& setup);

  // What to compute along with attention's own projections of the same two inputs.
  struct Projections {
    std::vector<Projection> of_input;
    std::vector<Projection> of_query_latent;
  };
  void add_projections(const Ops& ops, int64_t index, int64_t rows, Projections& projections) const;

  // Follows those. A layer without an indexer of its own keeps the selection of the one before it.
  // The step has more than these rows where the ranks share them out.
  Selection select(Ops& ops, int64_t index, int64_t rows, int64_t step_rows) const;

  // In place of those two, where only later steps need the layer. `in` is its normed input.
  void write_cache(Ops& ops, int64_t index, Rows in) const;

 private:
  struct Layer {
    const Matrix* query = nullptr;
    const Matrix* key = nullptr;
    const Matrix* head_weights = nullptr;
    Vector key_norm;
    Vector key_norm_bias;
    const CacheStream* keys = nullptr;

    // Where positions are pooled. The last slot of a run has the run's key in place of its own.
    const Matrix* pool_gate = nullptr;
    Vector pool_bias;
    const CacheStream* gates = nullptr;
  };

  void add_key_projections(const Layer& own, int64_t rows, std::vector<Projection>& out) const;
  void store_keys(Ops& ops, const Layer& own, int64_t rows, int64_t step_rows) const;
  void rotate(Ops& ops, Rows rows) const;

  std::vector<std::optional<Layer>> layers_;
  Rotation rotation_;
  Rows keys_;
  Rows gates_;
  Rows queries_;
  Rows head_weights_;
  Selection selection_;
};

}  // namespace tacit
