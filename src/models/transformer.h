#pragma once

#include <memory>

#include "models/decoder.h"
#include "models/runner.h"
#include "models/token_tables.h"

namespace tacit {

// What every family shares: an embedding, its list of layers, a norm and an output matrix.
class Transformer {
 public:
  // What a multi-token-prediction layer shares with it.
  struct Ends {
    const TokenTables* tables = nullptr;
    Rows states;  // of every row of the last pass, after the final norm
  };

  // Passes may be split only if `limits` is.
  Transformer(const ModelConfig& config, const Weights& weights, StepLimits limits,
              ExpertTracking tracking = ExpertTracking::kOff);

  // Enqueues a pass over the step that was begun last.
  void forward(Ops& ops, StepShape shape) const;

  // The same for a step of drafted rows that the last pass has had, and that have been accepted. It
  // only advances recurrent state. The step's output_rows say which outputs of that pass they were.
  void accept(Ops& ops, int64_t rows) const { decoder_.accept(ops, rows); }

  // Where a pass leaves the logits of its first output rows.
  Rows logits(int64_t rows) const { return logits_.first(rows); }

  // Passes then take every row to the end. Call it before the first.
  Ends share_ends();

  // Null if it has none.
  RoutedExperts* routed_experts() { return decoder_.routed_experts(); }

 private:
  // Both go from the tokens up to the last feed-forward, and leave all the rows in `x`. The second
  // does so only if something follows.
  void run_layers(Ops& ops, StepShape shape, Rows x) const;
  void run_split_layers(Ops& ops, StepShape shape, Rows x) const;

  Rows gather_outputs(Ops& ops, Rows rows, int64_t outputs) const;

  const Parallelism& parallelism_;
  TokenTables tables_;
  Rows normed_;
  std::unique_ptr<Residual> streams_;
  Decoder decoder_;
  bool keeps_states_;  // whether every row goes through the last feed-forward

  Rows residual_;
  Rows own_residual_;  // of a split pass
  Rows output_residual_;
  Rows logits_;
};

}  // namespace tacit
