#pragma once

#include <memory>

#include "base/error.h"
#include "models/batch_rows.h"
#include "models/routed_experts.h"
#include "models/weights.h"

// The kinds of mixer and of feed-forward. One object serves all of a decoder's layers of its kind,
// with their weights and KV tensors and the activations that they share.
namespace tacit {

class Sublayers {
 public:
  virtual ~Sublayers() = default;

  // Adds the result for `in`, the step's normed rows, to `residual`. `index` counts among the
  // layers that it was made for, and they run in order.
  virtual void forward(Ops& ops, int64_t index, Rows in, Rows residual) const = 0;
};

// Ranks share them by heads.
class Mixers : public Sublayers {
 public:
  // In place of forward(), where only later steps need the layer.
  virtual void write_cache(Ops& ops, int64_t index, Rows in) const = 0;

  // In place of forward(), on this rank's own rows of a micro-batch, with all the heads. The first
  // starts to gather the new KV entries, and the second joins that. No other mixer may run between
  // them. Only for a kind that was set up for it. Ops take the own rows before and after.
  virtual void start_own_rows(Ops& /*ops*/, int64_t /*index*/, const BatchRows& /*batch*/,
                              Rows /*in*/) const {
    check(false, "only latent attention takes a rank's own rows");
  }
  virtual void finish_own_rows(Ops& /*ops*/, int64_t /*index*/, const BatchRows& /*batch*/,
                               Rows /*residual*/) const {}

  // For a kind with recurrent state, which a step does not advance over drafted rows. The first
  // follows forward(), and keeps what the step's output rows gave the layer. The second advances
  // the states over the accepted ones: the rows of a step whose output_rows say which they were.
  virtual void keep_outputs(Ops& /*ops*/, int64_t /*index*/, StepShape /*shape*/) const {}
  virtual void accept(Ops& /*ops*/, int64_t /*rows*/) const {}
};

class FeedForwards : public Sublayers {
 public:
  // In place of forward(), for a micro-batch of the step's `in`, which has only the rank's own rows
  // so far. The first starts to gather the others. After the join, the second adds this rank's part
  // of the result to the micro-batch's `parts`.
  virtual void start_gather(Ops& ops, int64_t index, const BatchRows& batch, Rows in) const = 0;
  virtual void add_gathered(Ops& ops, int64_t index, const BatchRows& batch, Rows in,
                            Rows parts) const = 0;

  // Enqueues an op::ExpectExperts for the routing that `in` would get. Only for routed experts.
  virtual void expect(Ops& /*ops*/, int64_t /*index*/, Rows /*in*/) const {}
  virtual bool has_routed_experts() const { return false; }

  // Null if this kind has none.
  virtual RoutedExperts* routed_experts() { return nullptr; }
};

// What one of those is made from.
struct SublayerSetup {
  const ModelConfig& config;
  const Weights& weights;
  LayerNumbers numbers;
  int64_t most_rows = 0;
};

// For rows that are cut into parts, each of which should be aligned in every row.
inline Rows allocate_aligned_rows(Backend& backend, int64_t rows, int64_t width) {
  constexpr int64_t kAlignedValues = 16;
  return backend.allocate_rows(rows, round_up(width, kAlignedValues)).columns(0, width);
}

std::unique_ptr<Mixers> make_grouped_attention(const SublayerSetup& setup,
                                               int64_t most_output_rows);
std::unique_ptr<Mixers> make_latent_attention(const SublayerSetup& setup, int64_t most_output_rows,
                                              int64_t most_own_rows);
std::unique_ptr<Mixers> make_linear_attention(const SublayerSetup& setup, int64_t most_output_rows);
std::unique_ptr<Mixers> make_compressed_attention(const SublayerSetup& setup,
                                                  int64_t most_output_rows);

// It comes before a layer's own mixer, and takes the residual's streams as they are.
std::unique_ptr<Mixers> make_ngram_embeddings(const SublayerSetup& setup, int64_t most_output_rows);

std::unique_ptr<FeedForwards> make_dense_feed_forward(const SublayerSetup& setup);
std::unique_ptr<FeedForwards> make_expert_feed_forward(const SublayerSetup& setup,
                                                       ExpertTracking tracking, bool splits_rows);

}  // namespace tacit
