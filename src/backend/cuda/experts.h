#pragma once

#include <memory>
#include <optional>

#include "backend/cuda/collectives.h"
#include "backend/cuda/host_experts.h"
#include "backend/cuda/kernels/routing.h"
#include "backend/cuda/products.h"
#include "backend/cuda/uploader.h"

namespace tacit::cuda {

// Routed experts, wherever they are. Those on the card run there. The others run on the host, or
// for a long prompt are streamed through the card.
class Experts {
 public:
  // Of the card's memory, for the experts that are being streamed.
  static constexpr int64_t kStreamedBytes = 256 << 20;

  Experts(Context& context, RowOps& row_ops, Products& products, Collectives& collectives,
          const Parallelism& parallelism)
      : context_(context),
        row_ops_(row_ops),
        products_(products),
        collectives_(collectives),
        owners_(parallelism.places_experts() ? parallelism.ranks() : 1) {}

  void use_host(std::unique_ptr<HostExperts> host, Uploader& uploader);
  HostExperts* host() const { return host_.get(); }

  // Leaves the routing to the start() that comes next, whose first product may do it.
  void take(const Route& route) { next_route_ = route; }
  void will_change(Rows rows);  // the dispatcher calls it for every output

  void start(Rows in, const GatedMlp& experts, Routing routing);
  void join(Rows sum);

  // Has the shared expert run in the launches of the routed ones that have been started. The join
  // to the same sum must come next.
  bool can_take(const op::FeedForward& shared) const;
  void take(const op::FeedForward& shared) { shared_ = shared.mlp; }

  // The products wait for the join, so that whatever comes between can fetch its weights while the
  // routing runs. This launches the first half of them now.
  void catch_up();

 private:
  // Some experts of the layer, and their weights on the card.
  struct Batch {
    Range experts;
    Weights gate;
    Weights up;
    Weights down;
  };

  bool sums_exactly() const { return context_.deterministic && owners_ > 1; }
  bool sums_in_down_product(int64_t experts_of_a_row) const;
  double rows_for_each_expert() const;
  bool should_stream() const;
  void stream_absent_experts();
  bool can_route_in_gated_product() const;
  void route_now();
  bool needs_no_sorting() const;
  Product unsorted_groups(int64_t expert_end) const;
  void group(Range experts, bool for_int8);
  Product gated_product(const Product& groups, const Batch& batch) const;  // without its input
  void multiply_gated(const Batch& batch);
  void multiply_down(const Batch& batch);
  Batch resident_batch() const;

  Context& context_;
  RowOps& row_ops_;
  Products& products_;
  Collectives& collectives_;
  int64_t owners_;  // the ranks that a layer's experts are dealt out to
  std::unique_ptr<HostExperts> host_;
  Uploader* uploader_ = nullptr;
  Scratch place_memory_;
  Scratch choice_memory_;
  Scratch group_memory_;
  Scratch gated_memory_;
  Scratch shared_gated_memory_;
  Scratch result_memory_;
  Scratch streamed_memory_;
  std::optional<Route> next_route_;

  // From the start to the join.
  std::optional<Route> route_;  // until it is launched
  Rows in_;
  GatedMlp layer_;
  Routing routing_;  // by places, where the card caches the experts
  Int8Choice::MlpInputs rounds_;
  int group_rows_ = 0;  // unless the inputs are rounded
  Product grouped_;     // the rows and the groups alone
  Staged gated_;
  GatedMlp shared_;  // null unless it has been taken
  Staged shared_gated_;
  Rows results_;  // one for each choice
  bool gated_is_due_ = false;
  bool uses_host_ = false;
};

}  // namespace tacit::cuda
