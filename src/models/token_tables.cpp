#include "models/token_tables.h"

#include "base/error.h"

namespace tacit {
namespace {

std::vector<int64_t> split_vocabulary(int64_t vocabulary, int64_t ranks) {
  constexpr int64_t kAlignedTokens = 32;
  if (vocabulary < ranks) fail("{} ranks cannot share {} tokens", ranks, vocabulary);
  const int64_t unit = vocabulary >= ranks * kAlignedTokens ? kAlignedTokens : 1;
  std::vector<int64_t> bounds{0};
  for (int64_t rank = 0; rank < ranks; ++rank) {
    bounds.push_back(split_evenly(vocabulary, unit, rank, ranks).own.end);
  }
  return bounds;
}

Share share_between(const std::vector<int64_t>& bounds, int rank) {
  return {bounds.back(), {bounds[rank], bounds[rank + 1]}};
}

}  // namespace

TokenTables::TokenTables(const ModelConfig& config, const Weights& weights)
    : bounds_(split_vocabulary(config.vocabulary, weights.backend().parallelism().ranks())),
      tokens_(share_between(bounds_, weights.backend().parallelism().rank())),
      embedding_(weights.matrix(
          "token_embd", {tokens_, config.hidden},
          config.tied_embeddings ? MatrixUse::kProductAndLookup : MatrixUse::kLookup)),
      output_(config.tied_embeddings ? embedding_
                                     : weights.matrix("output", {tokens_, config.hidden})) {}

void TokenTables::embed(Ops& ops, Rows out) const {
  embed_part(ops, out);
  ops.enqueue(op::AllReduce{out});
}

void TokenTables::embed_part(Ops& ops, Rows part) const {
  ops.enqueue(op::Embed{embedding_, tokens_.own.begin, part});
}

void TokenTables::compute_logits(Ops& ops, Rows in, Rows logits) const {
  ops.project(in, {output_, logits.columns(tokens_.own.begin, tokens_.size())});
  ops.enqueue(op::AllGather{logits, bounds_});
}

}  // namespace tacit
