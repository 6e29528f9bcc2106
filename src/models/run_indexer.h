#pragma once

#include <optional>
#include <vector>

#include "models/pooled_keys.h"

namespace tacit {

// The indexer of grouped attention's layers, which chooses the runs of positions that they see.
class RunIndexerLayers {
 public:
  // `rotation` is attention's.
  RunIndexerLayers(const SublayerSetup& setup, const Share& kv_heads, const Rotation& rotation,
                   int64_t most_output_rows);

  // Adds what is to be computed from the layer's input: for its keys, and if `selects`, its
  // queries.
  void add_projections(const Ops& ops, int64_t index, int64_t rows, bool selects,
                       std::vector<Projection>& out) const;

  // These follow those, in this order.
  void store_keys(Ops& ops, int64_t index, int64_t rows) const;
  Selection select(Ops& ops, int64_t index, int64_t rows) const;

  // Null unless the layers have state.
  const PooledKeys* pooled_keys() const { return pooled_ ? &*pooled_ : nullptr; }

 private:
  struct Layer {
    const Matrix* query = nullptr;
    const Matrix* key = nullptr;
    Vector query_norm;
    Vector key_norm;
    const CacheStream* keys = nullptr;  // without pooled_
  };

  bool by_mean() const { return config_.scoring == RunIndexerConfig::Scoring::kMeanKey; }
  bool limits(const Ops& ops, int64_t index) const;

  RunIndexerConfig config_;
  float epsilon_;
  std::vector<std::optional<Layer>> layers_;
  Rotation rotation_;
  Rows keys_;
  Rows queries_;
  Selection selection_;

  // Only for means.
  std::optional<PooledKeys> pooled_;
  Rows even_weights_;
};

}  // namespace tacit
