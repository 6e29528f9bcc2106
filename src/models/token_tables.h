#pragma once

#include <vector>

#include "models/weights.h"

namespace tacit {

// The two ends of a model, from tokens and back to them. Ranks share both by the vocabulary.
class TokenTables {
 public:
  TokenTables(const ModelConfig& config, const Weights& weights);

  // Fills `out`, whose rows must be adjacent, with the embeddings of the step's tokens.
  void embed(Ops& ops, Rows out) const;

  // The same, but leaves it to the caller to sum the ranks' parts.
  void embed_part(Ops& ops, Rows part) const;

  // Every rank gets all the logits, unless its back end leaves them sharded.
  void compute_logits(Ops& ops, Rows in, Rows logits) const;

 private:
  std::vector<int64_t> bounds_;  // each rank's first token, then the end
  Share tokens_;
  const Matrix* embedding_;
  const Matrix* output_;
};

}  // namespace tacit
