#pragma once

#include <array>
#include <functional>
#include <map>

#include "backend/cuda/kernels/chain_layout.h"
#include "backend/cuda/logit_exchange.h"
#include "backend/cuda/row_ops.h"
#include "backend/cuda/step_graphs.h"
#include "backend/draft_chains.h"

namespace tacit::cuda {

// Each chained step is one CUDA graph, between a copy of its roots to the card and a copy of its
// tokens back. There is one for each length of chain and each of a few batch sizes.
class ChainGraphs final : public DraftChains {
 public:
  // No row sees more than `longest` positions. `on_finish` is as Drawer's.
  ChainGraphs(Context& context, RowOps& row_ops, LogitExchange& exchange, int64_t longest,
              Event::Wait wait, std::function<void()> on_finish);

  void record(std::span<const int32_t> lengths, int64_t most_rows,
              const ChainPasses& passes) override;
  std::vector<ChainShape> shapes() const override;
  void start(const Step& roots, const Chains& chains) override;
  ChainResults finish() override;

 private:
  struct Call {
    explicit Call(Event::Wait wait) : done(wait) {}

    Memory roots;   // pinned, with their page tables
    Memory tokens;  // likewise
    int64_t rows = 0;
    Event done;
  };

  void allocate();
  void enqueue_step(int32_t sequences, int32_t drafts, const ChainPasses& passes);
  ChainRoot* roots_on_card() const;

  Context& context_;
  RowOps& row_ops_;
  LogitExchange& exchange_;
  int64_t longest_;
  std::function<void()> on_finish_;
  int64_t most_rows_ = 0;
  Memory step_;    // most_rows_ of StepRow, and then the roots and their page tables
  Memory tokens_;  // [2][most_rows_]: those verified, and those sampled
  Memory draws_;
  Memory tips_;
  std::map<int32_t, std::map<int64_t, Graph>> graphs_;  // by drafts, and then by sequences
  std::array<Call, 2> calls_;
  size_t started_ = 0;
  size_t finished_ = 0;
};

}  // namespace tacit::cuda
