#pragma once

#include <map>

#include "models/sublayers.h"

namespace tacit {

// The keys of an indexer that scores pools of positions. The KV cache has one for each whole pool,
// and a sequence's state has the keys and gates of its unfinished one.
class PooledKeys {
 public:
  PooledKeys(Backend& backend, int64_t dim, int64_t pool, StepShape most);

  // `index` is as in Sublayers, and `bias` is [pool][dim].
  void declare_layer(int64_t index, Vector bias);

  // For the layer at hand to fill. Gates that nothing fills are zero.
  Rows keys(int64_t rows) const { return part(0, rows); }
  Rows gates(int64_t rows) const { return part(1, rows); }

  // These follow that, in this order. What pool() returns may be changed until store().
  Rows pool(Ops& ops, int64_t index, int64_t rows) const;
  void store(Ops& ops, int64_t index, int64_t rows) const;
  void select(Ops& ops, int64_t index, Rows queries, Rows head_weights, const Selection& out) const;

  // As in Mixers.
  void keep_outputs(Ops& ops, int64_t index, StepShape shape) const;
  void accept(Ops& ops, int64_t rows) const;

 private:
  struct Layer {
    Vector bias;
    Window window;
    Entries entries;
    Rows kept;  // what the last step's output rows had in remembered_
  };

  Rows part(int64_t number, int64_t rows) const {
    return remembered_.first(rows).columns(number * dim_, dim_);
  }
  Rows inputs(int64_t rows) const { return remembered_.first(rows).columns(0, 2 * dim_); }
  Rows pooled(int64_t rows) const { return part(2, rows); }

  Backend& backend_;
  int64_t dim_;
  int64_t pool_;
  int64_t most_output_rows_;
  std::map<int64_t, Layer> layers_;
  Rows remembered_;  // the keys, the gates and the pools' keys
};

}  // namespace tacit
