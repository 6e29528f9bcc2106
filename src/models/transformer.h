#pragma once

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

  Transformer(const ModelConfig& config, const Weights& weights, StepLimits limits,
              ExpertTracking tracking = ExpertTracking::kOff);

  // Enqueues a pass over the step that was begun last.
  void forward(Ops& ops, StepShape shape) const;

  // Where a pass leaves the logits of its first output rows.
  Rows logits(int64_t rows) const { return logits_.first(rows); }

  // Passes then take every row to the end. Call it before the first.
  Ends share_ends();

  // Null if it has none.
  RoutedExperts* routed_experts() { return decoder_.routed_experts(); }

 private:
  float epsilon_;
  TokenTables tables_;
  Rows normed_;
  Decoder decoder_;
  Vector output_norm_;
  bool keeps_states_ = false;

  Rows residual_;
  Rows output_residual_;
  Rows logits_;
};

}  // namespace tacit
